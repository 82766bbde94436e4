"""Training, evaluation and augmentation on a processed dataset."""

import json
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock, patch

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader, default_collate

import foodscan
from foodscan.dataset.reader import Item
from foodscan.errors import DatasetError, SetupError, UsageError
from foodscan.geometry.raycasting import RayCaster
from foodscan.geometry.transforms import transform_points
from foodscan.learn import runs, training
from foodscan.learn.cloud_samples import CloudSamples
from foodscan.learn.devices import DeviceContext
from foodscan.learn.mask_metrics import score_view
from foodscan.learn.mask_samples import MaskSamples
from foodscan.learn.metrics import score_photo_sample
from foodscan.learn.models.hungry_networks import HungryNetworks
from foodscan.learn.models.mask_rcnn import FoodMaskRCNN
from foodscan.learn.models.point2volume import Point2Volume
from foodscan.learn.options import HungryOptions, Point2VolumeOptions, SegmentOptions
from foodscan.learn.photo_samples import PhotoSamples
from foodscan.learn.registry import get_network_spec
from foodscan.learn.segmenting import find_foods
from foodscan.learn.trainer import iterate_batches
from support import analytic_meshes, rgbd_frames
from support.assertions import ROOT, assert_watertight, get_mtimes

SMALL_MODEL_OPTIONS = {
    "hungry": {"image_px": 32, "points": 256, "width": 32, "blocks": 1, "backbone_weights": "random"},
    "point2volume": {"input_points": 64, "output_points": 256, "vnet_points": 64},
    "segment": {"image_px": 64, "width": 16, "proposals": 16, "regions": 16, "backbone_weights": "random"},
    "autoencoder": {"input_points": 64, "output_points": 256},
}
SHORT_SCHEDULE = {"batch_size": 4, "epochs": 2, "least_steps": 0}
RENDER_OPTIONS = {"render.renderer": "raycast", "render.views": 4, "render.width": 80, "render.height": 64}
FINISHED_RUN_FILES = ["curves.png", "predictions.png", "run.json", "weights.safetensors"]
CPU_CONTEXT = DeviceContext(torch.device("cpu"))


def format_set_flags(options):
    return [f"--set={key}={value}" for key, value in options.items()]


def train_small_model(network, dataset, run_directory, options=None, **arguments):
    options = SMALL_MODEL_OPTIONS[network] | SHORT_SCHEDULE | (options or {})
    return foodscan.train(network, dataset.directory, run_directory, options=options, progress=False, **arguments)


def copy_dataset(dataset, parent_directory):
    return shutil.copytree(dataset.directory, parent_directory / "dataset")


def run_optimiser_step(model, optimiser, batch):
    optimiser.zero_grad()
    loss = sum(model(batch).values())
    loss.backward()
    optimiser.step()
    return loss.item()


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    scans = shutil.copytree(ROOT / "examples/scans", tmp_path_factory.mktemp("workspace") / "scans")
    (scans / "scans.csv").write_text(
        "id,category,split\nrice,heap,train\nsoup,heap,train\nmixed,,val\ndonut,muffin,test"
    )
    return foodscan.process(scans, scans.with_name("dataset"), options=RENDER_OPTIONS, progress=False)


@pytest.fixture(scope="module")
def point2volume_run(dataset, tmp_path_factory):
    return train_small_model("point2volume", dataset, tmp_path_factory.mktemp("run"))


@pytest.mark.parametrize(
    ("network", "preset", "overrides"),
    [
        ("hungry", "cpu", {}),
        ("hungry", "paper", {"consistency_weight": 0}),
        ("point2volume", "cpu", {}),
        ("point2volume", "paper", {"decoder": "fc"}),
        ("autoencoder", "cpu", {}),
    ],
)
def test_network_overfits_one_batch(dataset, network, preset, overrides):
    torch.manual_seed(0)
    spec = get_network_spec(network)
    options = spec.resolve_options(SMALL_MODEL_OPTIONS[network] | overrides, preset)
    samples, model = spec.samples_class(dataset.usable("train"), options), spec.build_model(options)
    batch = default_collate([samples[0], samples[len(samples) - 1]])
    optimiser = torch.optim.Adam(model.parameters(), 2e-3, fused=True)

    losses = [run_optimiser_step(model, optimiser, batch) for _ in range(60)]

    assert min(losses) < losses[0] / 3


@pytest.mark.parametrize("gravity", [True, False])
def test_occupancy_points_project_onto_dish_and_preserve_volume(dataset, gravity):
    torch.manual_seed(0)
    options = HungryOptions(
        gravity=gravity, background=False, near_share=0, points=50_000, pixel_features=False, layers=False
    )
    for batch in DataLoader(PhotoSamples([dataset["soup"]], options, training=True)):
        sample = {key: tensor[0].numpy() for key, tensor in batch.items()}
        is_in_food = sample["occupied"] @ [1, -1] > 0
        homogeneous = transform_points(sample["to_image"], sample["points"][is_in_food])
        columns, rows = ((homogeneous[:, :2] / homogeneous[:, 2:] + 1) * options.image_px / 2).astype(int).T
        assert (sample["image"][:, rows, columns] < 1).any(axis=0).all()
        cube_cm3 = 1.1**3 * 1e6 / abs(np.linalg.det(sample["to_frame"]))
        assert is_in_food.mean() * cube_cm3 == pytest.approx(dataset["soup"].record.food_volume_cm3, rel=0.15)


@pytest.mark.parametrize("gravity", [True, False])
def test_partial_cloud_aligns_with_complete_cloud_and_preserves_volume(dataset, gravity):
    options = Point2VolumeOptions(gravity=gravity, stretch=0.1)
    batch = next(iter(DataLoader(CloudSamples([dataset["rice"]], options, training=True), 4)))
    mm_per_unit = 10 * batch["cm3_per_unit"] ** (1 / 3)
    assert (torch.cdist(batch["partial"], batch["complete"]).amin(dim=2).mean(dim=1) * mm_per_unit < 5).all()
    assert (batch["volume"] * batch["cm3_per_unit"]).tolist() == pytest.approx([360.6] * 4, rel=0.01)


def test_hungry_trains_from_pretrained_backbone_and_evaluates(run_cli, dataset, tmp_path):
    options = SMALL_MODEL_OPTIONS["hungry"] | SHORT_SCHEDULE | {"backbone_weights": "pretrained"}
    run_cli("train", "hungry", dataset.directory, "--out", tmp_path, *format_set_flags(options))
    assert sorted(get_mtimes(tmp_path)) == FINISHED_RUN_FILES

    result = json.loads(run_cli("evaluate", tmp_path, "--json", "--views", 1).stdout)

    assert (result["split"], result["items"], result["views"]) == ("test", 1, 1)
    assert {"iou_dish", "iou_plate", "chamfer_l1_dish", "plate_consistency", "volume_error_unit_cube"} <= set(result)


def test_augmented_masks_align_with_image(dataset, tmp_path):
    items = foodscan.Dataset(copy_dataset(dataset, tmp_path)).usable()
    for item in items:
        for view in item.views():
            Image.fromarray((view.mask > 1) * np.uint8(255)).convert("RGB").save(item.get_image_path(view.name, "rgb"))
    torch.manual_seed(0)
    samples = MaskSamples(items, SegmentOptions(categories=("unnamed", "heap")), training=True)

    batch = next(iter(DataLoader(samples, len(samples))))

    food_masks, brightness = batch["pieces"] > 0, batch["image"].mean(dim=1)
    thresholds = torch.stack([image[mask].median() / 2 for image, mask in zip(brightness, food_masks, strict=True)])
    assert (brightness > thresholds[:, None, None])[food_masks].float().mean() > 0.99
    assert torch.equal(food_masks, batch["labels"] > 0)
    assert batch["labels"].unique().tolist() == [0, 1, 2]


def test_segment_learns_to_detect_and_classify_one_food(dataset):
    torch.manual_seed(0)
    options = SegmentOptions(**SMALL_MODEL_OPTIONS["segment"], categories=("unnamed", "heap"), augment=False)
    model = FoodMaskRCNN(options)
    batch = default_collate([MaskSamples([dataset["rice"]], options)[0]] * 2)
    optimiser = torch.optim.Adam(model.parameters(), 3e-3, fused=True)
    for _ in range(80):
        run_optimiser_step(model, optimiser, batch)

    rgb = (batch["image"][0].permute(1, 2, 0) * 255).round().byte().numpy()
    (instance,) = score_view(find_foods(model.eval(), rgb), batch["pieces"][0].numpy(), {2: "heap"}).instances

    assert instance.is_classified_correctly
    assert instance.iou > 0.85


def test_segment_fine_tunes_on_new_categories_and_evaluates(run_cli, dataset, tmp_path):
    initial_run = train_small_model("segment", dataset, tmp_path / "initial", {"epochs": 0.1})
    directory = copy_dataset(dataset, tmp_path)
    record_path = directory / "items/soup/item.json"
    record_path.write_text(record_path.read_text().replace('"heap"', '"Broth"'))

    tuned_run = train_small_model(
        "segment", foodscan.Dataset(directory), tmp_path / "tuned", {"learning_rate": 1e-12}, init=initial_run
    )

    models = runs.load_network(initial_run), runs.load_network(tuned_run)
    assert models[1].options.categories == ("unnamed", "heap", "broth")
    torch.testing.assert_close(*(model.roi_heads.box_predictor.cls_score.weight[:3] for model in models))
    assert sorted(get_mtimes(tuned_run)) == FINISHED_RUN_FILES
    stdout = run_cli("evaluate", tuned_run, "--views", 1).stdout
    assert all(expected in stdout for expected in ("mask IoU", "muffin (unseen)", "False positives", "1 views"))
    with pytest.raises(UsageError, match="derived from the training items"):
        train_small_model("segment", dataset, tmp_path / "other", {"categories": ["rice"]})


def test_segment_trains_on_dataset_processed_until_render(run_cli, tmp_path):
    scans = tmp_path / "scans"
    for name in ("dishes/soup.ply", "plates/bowl.ply"):
        (scans / name).parent.mkdir(parents=True)
        shutil.copy(ROOT / "examples/scans" / name, scans / name)
    (scans / "scans.csv").write_text("id,split\nsoup,train")
    directory = tmp_path / "dataset"
    run_cli("process", scans, "--out", directory, "--until", "render", *format_set_flags(RENDER_OPTIONS))
    dataset = foodscan.Dataset(directory)
    assert all("sample" not in item.record.stages for item in dataset)

    run_directory = train_small_model("segment", dataset, tmp_path / "run", {"epochs": 1})

    assert sorted(get_mtimes(run_directory)) == FINISHED_RUN_FILES
    assert foodscan.evaluate(run_directory, split="train", views=1, progress=False)["items"] == 1
    for network in ("hungry", "point2volume"):
        with pytest.raises(UsageError, match=f"no items for {network}"):
            train_small_model(network, dataset, tmp_path / network)


def test_ground_truth_occupancy_gets_near_perfect_metrics(dataset):
    item, options = dataset["soup"], HungryOptions(**SMALL_MODEL_OPTIONS["hungry"])
    sample, model, meal = PhotoSamples([item], options)[0], HungryNetworks(options).eval(), item.meal()
    ray_casters = [RayCaster(mesh.apply_transform(sample["to_frame"].numpy())) for mesh in (meal.dish, meal.plate)]

    def decode_true_logits(_, points):
        occupancy = np.transpose([ray_caster.test_containment(points[0].numpy()) for ray_caster in ray_casters])
        return torch.tensor(occupancy).float()[None] - 0.5

    model.decode_logits = decode_true_logits
    score = score_photo_sample(model, sample, item)

    assert score.volume_cm3 == pytest.approx(item.record.food_volume_cm3, rel=0.02)
    assert min(score.metrics["iou_dish"], score.metrics["iou_plate"]) > 0.9
    assert max(score.metrics["chamfer_l1_dish"], score.metrics["chamfer_l1_plate"]) < 0.004


def test_evaluation_reports_baseline_and_marks_held_out_categories(run_cli, dataset, point2volume_run):
    result = foodscan.evaluate(point2volume_run, progress=False)

    rice_cm3, soup_cm3, donut_cm3 = (dataset[item_id].record.food_volume_cm3 for item_id in ("rice", "soup", "donut"))
    expected_accuracy = 100 - 100 * abs((rice_cm3 + soup_cm3) / 2 / donut_cm3 - 1)
    assert result["baseline_volume_accuracy"] == pytest.approx(expected_accuracy)
    assert result["unseen"]["volume_accuracy"] == result["volume_accuracy"]
    assert "muffin (unseen)" in run_cli("evaluate", point2volume_run, "--dataset", dataset.directory).stdout


@pytest.mark.parametrize("is_fine_tuning", [False, True])
def test_interrupted_run_resumes_from_checkpoint(dataset, point2volume_run, tmp_path, monkeypatch, is_fine_tuning):
    def interrupt_at_step_2(history, path):
        if history[-1]["step"] == 2:
            raise KeyboardInterrupt

    init = point2volume_run if is_fine_tuning else None
    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):
        patches.setattr(training, "save_loss_curves", interrupt_at_step_2)
        train_small_model("point2volume", dataset, tmp_path, init=init)
    with pytest.raises(UsageError, match="not finished"):
        foodscan.evaluate(tmp_path)
    checkpoint_history = runs.load_checkpoint(tmp_path / runs.CHECKPOINT_FILE).metadata.history

    history = runs.load_finished_run(train_small_model("point2volume", dataset, tmp_path, init=init)).metadata.history

    assert [entry["step"] for entry in history] == [1, 2, 3, 4]
    assert history[:2] == checkpoint_history


def test_items_fingerprint_matches_format_version_1():
    stages = {"render": SimpleNamespace(fingerprint="aaaa"), "sample": SimpleNamespace(fingerprint="bbbb")}
    items = [SimpleNamespace(record=SimpleNamespace(id="rice", stages=stages))]
    initial_metadata = runs.RunMetadata(
        foodscan_version="0.1.0",
        network="point2volume",
        options={"learning_rate": 1e-12, "minutes": None, "unseen": ["crêpe"]},
        datasets=["../dataset"],
        items_fingerprint="cccc",
        mean_volumes_cm3={"": 360.5},
        learnt=["dddd"],
        steps=4,
        history=[{"step": 4, "loss": 0.25}],
    )
    # Existing checkpoints store these hashes, and resume only if they are reproduced.
    assert runs.compute_items_fingerprint(items, None) == "7b1d9d63996a5b76"
    assert runs.compute_items_fingerprint(items, initial_metadata) == "aa00fb4533197b66"


def test_restored_optimiser_takes_identical_step(dataset, tmp_path):
    options = HungryOptions(**SMALL_MODEL_OPTIONS["hungry"])
    metadata = runs.RunMetadata(
        network="hungry", options=options.model_dump(), datasets=[], items_fingerprint="", mean_volumes_cm3={}
    )
    batch = next(iter(DataLoader(PhotoSamples([dataset["rice"]], options), 4)))
    original, path = training.create_trainer(metadata, CPU_CONTEXT), tmp_path / runs.CHECKPOINT_FILE
    run_optimiser_step(original.model, original.optimiser, batch)
    runs.save_checkpoint(path, metadata, original.model, original.optimiser)

    restored = training.create_trainer(metadata, CPU_CONTEXT, checkpoint=runs.load_checkpoint(path))
    for trainer in (restored, original):
        run_optimiser_step(trainer.model, trainer.optimiser, batch)

    torch.testing.assert_close(restored.model.state_dict(), original.model.state_dict())


def test_training_items_are_excluded_from_test_split(dataset, point2volume_run, tmp_path):
    directory = copy_dataset(dataset, tmp_path)
    record_path = directory / "items/rice/item.json"
    record_path.write_text(record_path.read_text().replace('"split": "train"', '"split": "test"'))
    assert list(foodscan.evaluate(point2volume_run, directory, views=1, progress=False)["categories"]) == ["muffin"]


def test_sensor_noise_increases_partial_cloud_roughness(dataset):
    def measure_roughness(*, sensor_noise):
        samples = CloudSamples([dataset["soup"]], Point2VolumeOptions(sensor_noise=sensor_noise))
        return samples[0]["partial"][:, 2].diff().abs().median()

    assert measure_roughness(sensor_noise=True) > 1.3 * measure_roughness(sensor_noise=False)


def test_finished_run_is_not_overwritten(dataset, point2volume_run):
    expected_mtimes = get_mtimes(point2volume_run)
    train_small_model("point2volume", dataset, point2volume_run)
    with pytest.raises(UsageError, match=r"different `seed` \(0, not 1\)"):
        train_small_model("point2volume", dataset, point2volume_run, {"seed": 1})
    with pytest.raises(UsageError, match="is a dataset"):
        train_small_model("point2volume", dataset, dataset.directory)
    assert get_mtimes(point2volume_run) == expected_mtimes


def test_time_limit_ends_training(dataset, tmp_path):
    run_directory = train_small_model("point2volume", dataset, tmp_path, {"epochs": 1e9, "minutes": 1e-4})
    assert runs.load_finished_run(run_directory).metadata.steps == 1


def test_fine_tuning_loads_initial_weights_and_combines_datasets(dataset, point2volume_run, tmp_path):
    foods = foodscan.simulate_meals(tmp_path / "foods", dishes=2, plates=0, pipeline="point2volume", progress=False)

    tuned_run = foodscan.train(
        "point2volume",
        [dataset.directory, foods.directory],
        tmp_path / "tuned",
        init=point2volume_run,
        options={"learning_rate": 1e-12, "epochs": 0.1},
        progress=False,
    )

    initial, tuned = runs.load_finished_run(point2volume_run), runs.load_finished_run(tuned_run)
    key = "completion.layers.0.weight"
    torch.testing.assert_close(initial.tensors[key], tuned.tensors[key])
    assert set(tuned.metadata.mean_volumes_cm3) > {"heap", *(item.record.category for item in foods.usable("train"))}


def test_backbone_weights_load_from_file_and_pickled_objects_are_rejected(dataset, tmp_path):
    weights, weights_path = timm.create_model("resnet18").state_dict(), tmp_path / "resnet18.safetensors"
    safetensors.torch.save_file(weights, weights_path)
    run_directory = train_small_model("hungry", dataset, tmp_path / "run", {"backbone_weights": str(weights_path)})
    tensors = runs.load_finished_run(run_directory).tensors
    assert torch.equal(tensors["encoder.backbone.conv1.weight"], weights["conv1.weight"])

    pickle_path = tmp_path / "objects.pth"
    torch.save({"conv1.weight": Path("not a tensor")}, pickle_path)
    with pytest.raises(UsageError, match="not a tensor-only weights file"):
        train_small_model("hungry", dataset, tmp_path / "other", {"backbone_weights": str(pickle_path)})


def test_errors_name_their_cause(dataset, point2volume_run, tmp_path):
    with pytest.raises(UsageError, match="Did you mean decoder"):
        train_small_model("point2volume", dataset, tmp_path, {"decodr": "fc"})
    with pytest.raises(UsageError, match="no items for point2volume in its train split"):
        train_small_model("point2volume", dataset, tmp_path, {"unseen": ["Heap"]})
    with pytest.raises(UsageError, match="cannot initialise hungry"):
        train_small_model("hungry", dataset, tmp_path, init=point2volume_run)
    with pytest.raises(UsageError, match="Choose hungry, point2volume or segment"):
        train_small_model("autoencoder", dataset, tmp_path)
    (tmp_path / runs.WEIGHTS_FILE).write_bytes((point2volume_run / runs.WEIGHTS_FILE).read_bytes()[:-100])
    with pytest.raises(DatasetError, match="corrupt"):
        foodscan.evaluate(tmp_path)


@pytest.mark.parametrize("worker_count", [0, 2])
@pytest.mark.parametrize(("network", "pattern"), [("point2volume", "clouds.npz"), ("segment", "views/*.rgb.png")])
def test_corrupt_file_error_names_file(dataset, tmp_path, monkeypatch, network, pattern, worker_count):
    monkeypatch.setattr(DeviceContext, "loader_worker_count", worker_count)
    corrupt_dataset = foodscan.Dataset(copy_dataset(dataset, tmp_path))
    path = min(corrupt_dataset["rice"].directory.glob(pattern))
    path.write_bytes(path.read_bytes()[:200])

    with pytest.raises(DatasetError, match=rf"rice.*{path.name} is .*corrupt") as exception_info:
        train_small_model(network, corrupt_dataset, tmp_path / "run")

    assert "Traceback" not in str(exception_info.value)


@pytest.mark.parametrize(("network", "file_name"), [("point2volume", "clouds.npz"), ("hungry", "occupancy.npz")])
def test_loader_workers_share_cache_and_yield_identical_batches(dataset, tmp_path, monkeypatch, network, file_name):
    items = foodscan.Dataset(copy_dataset(dataset, tmp_path)).usable("train")
    spec = get_network_spec(network)
    options = spec.resolve_options(SMALL_MODEL_OPTIONS[network] | SHORT_SCHEDULE)
    expected_batches = list(islice(iterate_batches(spec.samples_class(items, options), 1, CPU_CONTEXT), 3))

    samples = spec.samples_class(items, options)
    samples.warm_cache(2)
    for item in items:
        item.path(file_name).unlink()
    monkeypatch.setattr(DeviceContext, "loader_worker_count", 2)

    torch.testing.assert_close(list(islice(iterate_batches(samples, 1, CPU_CONTEXT), 3)), expected_batches)


def test_warm_cache_reads_every_item_once(dataset):
    with patch.object(Item, "occupancy", autospec=True, side_effect=Item.occupancy) as read_occupancy:
        PhotoSamples(dataset.usable()).warm_cache(8)
    assert read_occupancy.call_count == len(dataset.usable())


def test_samples_do_not_depend_on_cache_capacity(dataset, monkeypatch):
    cached_samples = CloudSamples([dataset["rice"]])
    monkeypatch.setattr("foodscan.learn.samples.MAX_CACHE_BYTES", 0)
    torch.testing.assert_close(CloudSamples([dataset["rice"]])[2], cached_samples[2])


def test_out_of_memory_error_suggests_smaller_batch(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(Point2Volume, "forward", Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(SetupError, match=r"out of memory.*batch_size"):
        train_small_model("point2volume", dataset, tmp_path)


def test_missing_pytorch_error_includes_install_command():
    code = "import sys; sys.modules['torch'] = None; from foodscan.cli.main import run_cli; run_cli()"
    result = subprocess.run([sys.executable, "-c", code, "train", "hungry", "."], capture_output=True, text=True)
    assert result.returncode == 1
    assert "pip install '.[train]'" in result.stderr


def test_two_processes_halve_step_count(dataset, tmp_path):
    torchrun, executable = (Path(sys.executable).with_name(name) for name in ("torchrun", "foodscan"))
    launcher = [torchrun, "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "--no-python", executable]
    arguments = ["train", "point2volume", dataset.directory, "--out", tmp_path, "--device", "cpu"]
    flags = format_set_flags(SMALL_MODEL_OPTIONS["point2volume"] | SHORT_SCHEDULE)
    subprocess.run([*launcher, *arguments, *flags], check=True, capture_output=True)
    assert runs.load_finished_run(tmp_path).metadata.steps == 2


def test_augment_interpolates_training_foods_into_watertight_meshes(run_cli, dataset, tmp_path):
    run_cli("augment", dataset.directory, "--out", tmp_path, "--shapes", 2, "--minutes", 0.4)

    items = foodscan.Dataset(tmp_path).usable("train")
    assert len(items) == 2
    for item in items:
        assert sorted(item.record.origin.parents) == ["rice", "soup"]
        assert item.record.food_volume_cm3 == pytest.approx(item.record.alpha_volume_cm3, rel=0.03)
        assert_watertight(item.path("food.ply"))
        assert item.clouds().partial.shape == (4, 2048, 3)
    with pytest.raises(UsageError, match="items that `augment` did not generate"):
        foodscan.augment(dataset.directory, dataset.directory)


def test_estimate_accepts_runs_of_every_network(dataset, point2volume_run, tmp_path):
    frame = rgbd_frames.save_frame(tmp_path / "ball", analytic_meshes.make_plate(), rgbd_frames.make_sphere(30)[0])
    segment_run, hungry_run = (train_small_model(name, dataset, tmp_path / name) for name in ("segment", "hungry"))

    (estimate,) = foodscan.estimate_meals(frame, models=[point2volume_run, segment_run], progress=False)

    assert runs.load_finished_run(point2volume_run).metadata.on_plates
    assert estimate.method == "point2volume"
    assert all(food.vnet_volume_cm3 > 0 for food in estimate.foods)
    # An undertrained network has a large error, which the interval must cover.
    assert estimate.interval_cm3[0] < analytic_meshes.BALL_CM3 < estimate.interval_cm3[1]
    with pytest.raises(UsageError, match="no metric scale"):
        foodscan.estimate_meals(dataset["rice"].get_image_path("000", "rgb"), models=hungry_run, progress=False)
    with pytest.raises(UsageError, match="one run of point2volume or hungry"):
        foodscan.estimate_meals(frame, models=[point2volume_run, hungry_run], progress=False)
