"""Reads every export by its format's own conventions, and projects its geometry onto its masks."""

import hashlib
import json
import shutil

import cv2
import numpy as np
import open3d
import pytest
import trimesh
from PIL import Image
from scipy.spatial import KDTree

from foodscan import Dataset
from foodscan.errors import DatasetError, UsageError
from foodscan.exporters.api import export
from foodscan.exporters.release import ABSOLUTE_DIRECTORY_PATTERN

IMAGE_SIZE = WIDTH, HEIGHT = 96, 72
UNUSABLE_ID = "meal_00002"


def read_json(path):
    return json.loads(path.read_text())


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


def read_point_cloud(path):
    return np.asarray(open3d.io.read_point_cloud(str(path)).points)


def update_record(dataset_directory, item_id, **changes):
    path = dataset_directory / "items" / item_id / "item.json"
    path.write_text(json.dumps(read_json(path) | changes))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory, run_cli):
    """A mixed meal, a banana without a plate and an item under review, with a background photo from a local path."""
    workspace = tmp_path_factory.mktemp("Jo's lab")
    photo_directory, dataset_directory = workspace / "my tables", workspace / "dataset"
    photo_directory.mkdir()
    Image.new("RGB", (32, 32), "navy").save(photo_directory / "cloth.png")
    render_options = {"views": 3, "width": WIDTH, "height": HEIGHT, "roll_deg": 40, "backgrounds": photo_directory}
    overrides = [f"--set=render.{key}={value}" for key, value in render_options.items()]
    meal_arguments = "--dishes=3", "--categories=mixed,banana,apple", "--alone=1", "--plates=2"
    run_cli("simulate", dataset_directory, *meal_arguments, "--renderer=raycast", "--workers=1", *overrides)
    update_record(dataset_directory, "meal_00000", split="train")
    update_record(dataset_directory, "meal_00001", split="test", status="accepted")
    update_record(
        dataset_directory, UNUSABLE_ID, status="review", note=f"{workspace / 'scans' / 'apple.obj'} fits badly."
    )
    return Dataset(dataset_directory)


@pytest.fixture
def export_dataset(dataset, tmp_path_factory):
    """A function that exports `dataset`, asserts that only usable items were written, and returns the directory."""

    def run_export(format, **options):
        result = export(dataset.directory, tmp_path_factory.mktemp(format), format, **options)
        assert result.ids == ["meal_00000", "meal_00001"]
        assert not list(result.directory.rglob(f"*{UNUSABLE_ID}*"))
        return result.directory

    return run_export


def project_points(points, intrinsics, world_to_camera):
    homogeneous = (points @ world_to_camera[:3, :3].T + world_to_camera[:3, 3]) @ np.transpose(intrinsics)
    return homogeneous[:, :2] / homogeneous[:, 2:]


def find_interior_pixels(image_points, shape):
    """Return the mask of pixel centres with nearby points in all four quadrants, which lie inside the silhouette."""
    centres = np.rint(image_points)
    is_in_image = ((centres >= 0) & (centres < shape[::-1])).all(axis=1)
    is_near = (np.abs(image_points - centres) < 0.25).all(axis=1) & is_in_image
    quadrants = np.zeros((*shape, 2, 2), bool)
    quadrants[(*centres[is_near].astype(int).T[::-1], *(image_points > centres)[is_near].astype(int).T)] = True
    return quadrants.all(axis=(2, 3))


def assert_points_match_mask(image_points, mask):
    """Assert that the silhouette of dense surface points is `mask`. Pixel centres are at integer coordinates."""
    assert mask.sum() > 10
    assert KDTree(image_points).query(np.argwhere(mask)[:, ::-1])[0].max() < 0.7
    assert not find_interior_pixels(image_points, mask.shape)[~mask].any()
    # The check must detect the half-pixel offset between the two pixel-centre conventions.
    assert all(find_interior_pixels(image_points + offset, mask.shape)[~mask].any() for offset in (-0.5, 0.5))


def rasterise_silhouette(image_points, faces):
    """Return the mask of the pixel centres that lie in any projected triangle."""
    scene = open3d.t.geometry.RaycastingScene()
    scene.add_triangles(np.pad(image_points, [(0, 0), (0, 1)]).astype(np.float32), np.array(faces, np.uint32))
    rays = np.stack(np.broadcast_arrays(*np.indices((HEIGHT, WIDTH))[::-1], -1, 0, 0, 1), axis=-1)
    return scene.test_occlusions(rays.astype(np.float32)).numpy()


def test_onet_geometry_matches_volumes_and_masks(dataset, export_dataset):
    category_directory = export_dataset("onet") / "meals"
    split_lists = [(category_directory / f"{split}.lst").read_text() for split in ("train", "test")]
    assert split_lists == ["meal_00000", "meal_00001"]
    for item in dataset.usable():
        model_directory = category_directory / item.record.id
        queries, surface = np.load(model_directory / "points.npz"), np.load(model_directory / "pointcloud.npz")
        is_in_dish, is_in_plate = (np.unpackbits(queries[key]) > 0 for key in ("occupancies", "plate_occupancies"))
        assert np.abs(queries["points"]).max() == pytest.approx(0.55, abs=1e-3)
        assert np.ptp(surface["points"], axis=0).max() == pytest.approx(1, abs=0.01)
        food_volume_cm3 = (is_in_dish & ~is_in_plate).mean() * (1.1 * queries["scale"]) ** 3 * 1e6
        assert food_volume_cm3 == pytest.approx(item.record.food_volume_cm3, rel=0.12)
        points_m = surface["points"] * surface["scale"] + surface["loc"]
        assert points_m[:, 1].min() == pytest.approx(0, abs=1e-3)

        voxels = trimesh.load(model_directory / "model.binvox").matrix
        assert voxels[tuple(((queries["points"][is_in_dish] + 0.5) * 32).astype(int).T)].mean() > 0.999
        assert voxels.mean() < 0.3
        cameras = np.load(model_directory / "img_choy2016" / "cameras.npz")
        for index, view in enumerate(item.views()):
            assert Image.open(model_directory / "img_choy2016" / f"{index:03d}.jpg").size == IMAGE_SIZE
            image_points = project_points(points_m, cameras[f"camera_mat_{index}"], cameras[f"world_mat_{index}"])
            assert_points_match_mask(image_points - 0.5, view.mask > 0)


@pytest.mark.parametrize(("options", "max_distance_m"), [({}, 0.001), ({"sensor_noise": True}, 0.0015)])
def test_pcn_partial_clouds_lie_on_complete_cloud(dataset, export_dataset, options, max_distance_m):
    directory = export_dataset("pcn", **options)
    categories = read_json(directory / "PCN.json")
    assert [(category["taxonomy_id"], category["train"], category["test"]) for category in categories] == [
        ("banana", [], ["meal_00001"]),
        ("mixed", ["meal_00000"], []),
    ]
    complete_points = read_point_cloud(directory / "train/complete/mixed/meal_00000.pcd")
    assert complete_points.shape == (16_384, 3)
    size_m = np.ptp(dataset["meal_00000"].meal().food.bounds, axis=0)[[0, 2, 1]]
    assert complete_points.max(axis=0) == pytest.approx(size_m / 2, abs=0.002)
    for view_index in range(8):
        partial_points = read_point_cloud(directory / f"train/partial/mixed/meal_00000/{view_index:02d}.pcd")
        assert partial_points.shape == (2048, 3)
        assert np.median(KDTree(complete_points).query(partial_points)[0]) < max_distance_m


@pytest.mark.parametrize(
    ("test_item_count", "expected_prefix"),
    [(0, None), (1, "The test split has 1 item,"), (9, "The test split has 9 items,"), (10, None)],
)
def test_pcn_warns_if_pointr_would_divide_by_zero(dataset, tmp_path, test_item_count, expected_prefix):
    directory = shutil.copytree(dataset.directory, tmp_path / "dataset")
    update_record(directory, "meal_00001", split="train")
    update_record(directory, UNUSABLE_ID, split="test")  # Not exported, so it must not be counted.
    for index in range(test_item_count):
        shutil.copytree(directory / "items" / "meal_00001", directory / "items" / f"copy_{index}")
        update_record(directory, f"copy_{index}", id=f"copy_{index}", split="test")

    notes = [note for note in export(directory, tmp_path / "out", "pcn").notes if "PoinTr" in note]

    if expected_prefix is None:
        assert notes == []
    else:
        (note,) = notes
        assert note.startswith(expected_prefix) and "`n_samples // 10`" in note


def test_bop_models_match_masks_and_depth(dataset, export_dataset):
    directory = export_dataset("bop")
    models_info = read_json(directory / "models" / "models_info.json")
    assert len(models_info) == len(dataset["meal_00000"].record.pieces) + 2
    for scene_directory in (directory / "train" / "000000", directory / "test" / "000001"):
        camera, poses, infos = (
            read_json(scene_directory / f"scene_{name}.json")["1"] for name in ("camera", "gt", "gt_info")
        )
        intrinsics = np.reshape(camera["cam_K"], (3, 3))
        depth_mm = np.array(Image.open(scene_directory / "depth" / "000001.png")) * camera["depth_scale"]
        for object_index, (pose, info) in enumerate(zip(poses, infos, strict=True)):
            model = trimesh.load(directory / "models" / f"obj_{pose['obj_id']:06d}.ply")
            assert model.bounds.mean(axis=0) == pytest.approx(0, abs=1e-3)
            assert 0.999 * model.extents.max() <= models_info[str(pose["obj_id"])]["diameter"] <= model.scale

            model_to_camera = np.column_stack([np.reshape(pose["cam_R_m2c"], (3, 3)), pose["cam_t_m2c"]])
            amodal_mask, visible_mask = (
                np.array(Image.open(scene_directory / name / f"000001_{object_index:06d}.png"))
                for name in ("mask", "mask_visib")
            )
            image_points = project_points(model.vertices, intrinsics, model_to_camera)
            assert (rasterise_silhouette(image_points, model.faces) == (amodal_mask == 255)).all()
            assert info["visib_fract"] == pytest.approx((visible_mask > 0).sum() / (amodal_mask > 0).sum())
            assert info["bbox_obj"] == list(np.subtract(cv2.boundingRect(amodal_mask), [0, 0, 1, 1]))

            rows, columns = np.nonzero(visible_mask)
            rays = np.column_stack([columns, rows, np.ones_like(rows)]) @ np.linalg.inv(intrinsics).T
            depth_points = (rays * depth_mm[rows, columns, None] - model_to_camera[:, 3]) @ model_to_camera[:, :3]
            surface_points, _ = trimesh.sample.sample_surface(model, 100_000, seed=0)
            assert np.median(KDTree(surface_points).query(depth_points)[0]) < 0.7


def test_coco_annotations_decode_to_masks(dataset, export_dataset):
    directory = export_dataset("coco")
    document = read_json(directory / "annotations" / "instances_train.json")
    annotations = document["annotations"]
    category_names = {category["id"]: category["name"] for category in document["categories"]}
    assert {"plate", "banana"} < set(category_names.values())
    assert [annotation["id"] for annotation in annotations] == list(range(1, len(annotations) + 1))
    for image, view in zip(document["images"], dataset["meal_00000"].views(), strict=True):
        assert (np.array(Image.open(directory / "train" / image["file_name"])) == view.rgb).all()
        instances = [annotation for annotation in annotations if annotation["image_id"] == image["id"]]
        for mask_value, instance in zip(np.unique(view.mask)[1:], instances, strict=True):
            run_lengths = instance["segmentation"]["counts"]
            mask = np.repeat(np.arange(len(run_lengths)) % 2, run_lengths).reshape(WIDTH, HEIGHT).T
            assert (mask == (view.mask == mask_value)).all()
            assert instance["bbox"] == list(cv2.boundingRect(mask.astype(np.uint8)))
            assert (category_names[instance["category_id"]] == "plate") == (mask_value == 1)


def test_nerfstudio_cameras_project_dish_onto_masks(dataset, export_dataset):
    scene_directory = export_dataset("nerfstudio") / "train" / "meal_00000"
    item = dataset["meal_00000"]
    dish = item.meal().dish
    for frame, view in zip(read_json(scene_directory / "transforms.json")["frames"], item.views(), strict=True):
        # An OpenGL camera looks along −Z, with Y up.
        intrinsics = [[frame["fl_x"], 0, -frame["cx"]], [0, -frame["fl_y"], -frame["cy"]], [0, 0, -1]]
        image_points = project_points(dish.vertices, intrinsics, np.linalg.inv(frame["transform_matrix"]))
        mask = np.array(Image.open(scene_directory / frame["mask_path"])) == 255
        assert (rasterise_silhouette(image_points - 0.5, dish.faces) == mask).all()
        assert np.load(scene_directory / frame["depth_file_path"]) == pytest.approx(view.depth_m * 1000)


def test_sensor_noise_is_deterministic_and_quantised_to_millimetres(export_dataset):
    exact_mm, noisy_mm, repeated_mm = (
        np.load(export_dataset("nerfstudio", **options) / "train/meal_00000/depths/000.npy")
        for options in ({}, {"sensor_noise": True}, {"sensor_noise": True})
    )
    assert (noisy_mm == repeated_mm).all()
    assert noisy_mm == pytest.approx(np.rint(noisy_mm), abs=1e-3)
    assert 0.1 < (noisy_mm - exact_mm)[noisy_mm > 0].std() < 3


def test_release_is_a_dataset_with_checksums_and_data_card(dataset, run_cli, tmp_path):
    directory = tmp_path / "release"
    result = run_cli(
        "export", dataset.directory, directory, "--format=release", "--licence=CC BY 4.0", "--credit=The Food Lab"
    )
    assert "Omitted 1 of 3" in result.stderr
    assert [item.record.id for item in Dataset(directory)] == ["meal_00000", "meal_00001"]
    checksums = dict(line.split("  ")[::-1] for line in (directory / "SHA256SUMS").read_text().splitlines())
    files = read_files(directory)
    assert checksums == {name: hashlib.sha256(data).hexdigest() for name, data in files.items() if name != "SHA256SUMS"}
    assert not [name for name, data in files.items() if b"Jo's lab" in data]
    data_card = files["README.md"].decode()
    assert all(
        text in data_card for text in ("CC BY 4.0", "The Food Lab", f"| {UNUSABLE_ID} | review | apple.obj fits badly.")
    )
    assert export(directory, tmp_path / "onet", "onet").ids == ["meal_00000", "meal_00001"]


@pytest.mark.parametrize("scan_directory", ["../private-study", "/home/jo/private-study"])
def test_release_omits_scan_directory_of_items_and_plates(dataset, tmp_path, scan_directory):
    directory = shutil.copytree(dataset.directory, tmp_path / "dataset")
    origin = {"kind": "scan", "directory": scan_directory, "source": "dishes/lunch.ply"}
    for path in [*directory.glob("items/*/item.json"), *directory.glob("plates/*.json")]:
        path.write_text(json.dumps(read_json(path) | {"origin": origin}))

    release_directory = export(directory, tmp_path / "release", "release").directory

    assert not [name for name, data in read_files(release_directory).items() if b"private-study" in data]
    release = Dataset(release_directory)
    records = [*(item.record for item in release), *release.plates.values()]
    assert [(record.origin.directory, record.origin.source) for record in records] == [(None, "dishes/lunch.ply")] * 3


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        (r"See C:\Users\Jo Smith\scans\a.obj", "See a.obj"),
        (r"\\server\lab\tables", "tables"),
        ("~/tables/oak", "oak"),
        ("dishes/meal 1/Model.obj", None),
        ("1/2 cup, rice / beans / corn, https://example.org/a/b", None),
    ],
)
def test_only_absolute_paths_are_stripped(text, expected_text):
    assert ABSOLUTE_DIRECTORY_PATTERN.sub("", text) == (expected_text or text)


def test_invalid_arguments_write_nothing(dataset, run_cli, tmp_path):
    assert (
        "nerfstudio"
        in run_cli("export", dataset.directory, tmp_path / "out", "--format=yolo", expected_status=2).stderr
    )
    with pytest.raises(UsageError, match="not a dataset"):
        export(tmp_path, tmp_path / "out", "coco")
    with pytest.raises(UsageError, match="Sensor noise"):
        export(dataset.directory, tmp_path / "out", "coco", sensor_noise=True)
    with pytest.raises(UsageError, match=r"is inside .*, which is a dataset"):
        export(dataset.directory, dataset.directory / "items" / "coco", "coco")
    (tmp_path / "notes.txt").write_text("user data")
    with pytest.raises(UsageError, match="not empty"):
        export(dataset.directory, tmp_path, "coco")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_missing_or_corrupt_file_leaves_no_partial_export(dataset, tmp_path):
    directory = shutil.copytree(dataset.directory, tmp_path / "dataset")
    occupancy_path = directory / "items" / "meal_00001" / "occupancy.npz"
    occupancy_path.write_bytes(bytes(occupancy_path.stat().st_size))
    with pytest.raises(DatasetError, match=r"meal_00001 is corrupt: occupancy\.npz is missing or modified"):
        export(directory, tmp_path / "out", "onet")
    occupancy_path.unlink()
    with pytest.raises(DatasetError, match=r"occupancy\.npz is missing"):
        export(directory, tmp_path / "out", "release")
    stages = dataset["meal_00001"].record.model_dump(exclude={"stages": {"sample"}})["stages"]
    update_record(directory, "meal_00001", stages=stages)
    with pytest.raises(UsageError, match=r"sample\.occupancy=true"):
        export(directory, tmp_path / "out", "onet")
    assert [path.name for path in tmp_path.iterdir()] == ["dataset"]
