"""A rerun recomputes only what changed, and loses no data."""

import json
import shutil
from contextlib import nullcontext

import pytest

import foodscan
from foodscan.dataset.layout import STAGE_NAMES, StageName
from foodscan.diagnostics.failure import FailureReason
from foodscan.diagnostics.item import ItemReason
from foodscan.errors import UsageError
from foodscan.execution.executor import SerialExecutor
from foodscan.io.files import lock_directory
from foodscan.pipeline import cache, runner
from support import analytic_meshes
from support.assertions import get_mtimes, read_reason_codes, read_rows_by_id
from support.processes import read_file_contents
from support.workspaces import process_scans

SMALL_OPTIONS = {"render.views": 1, "render.rgb": False, "sample.uniform_points": 100, "sample.surface_points": 100}


def run_process(workspace, scan_directory="scans", **arguments):
    return foodscan.process(workspace / scan_directory, workspace / "dataset", workers=1, progress=False, **arguments)


def rerun_and_list_written_files(workspace):
    """Rerun `process`, and return the files that it wrote, relative to items/."""
    item_directory = workspace / "dataset/items"
    previous_mtimes = get_mtimes(item_directory)
    run_process(workspace)
    return {name for name, mtime in get_mtimes(item_directory).items() if previous_mtimes.get(name) != mtime}


def get_source_directories(dataset):
    records = [*dataset.plates.values(), *(item.record for item in dataset)]
    return {record.id: record.origin.directory for record in records}


def convert_to_legacy_dataset(dataset_directory):
    """Rewrite the records and the cache as foodscan wrote them before it had stage revisions."""
    for path in [*dataset_directory.glob("items/*/item.json"), *dataset_directory.glob("plates/*.json")]:
        record = json.loads(path.read_text())
        del record["checksum"], record["baseline"], record["origin"]["directory"]
        del record["diagnostic_codes"], record["failure_code"], record["reason_codes"]
        for name, stage in record["stages"].items():
            if name != StageName.DENOISE:  # A hash of the meshes, which never included the version.
                stage["fingerprint"] = "0" * 16
        path.write_text(json.dumps(record))
    cache_directory = dataset_directory / ".cache"
    (cache_directory / "plate-models").rename(cache_directory / "closed")
    (cache_directory / "ingested/items").rename(cache_directory / "items")
    for name in ("plates/plate.npz", "sources.json", ".hashes.json"):
        (dataset_directory / name).unlink()
    (cache_directory / "scans-folder").write_text("../scans")


@pytest.fixture(scope="module")
def reference_workspace(tmp_path_factory):
    """A directory with scans/ and an up-to-date dataset/."""
    directory = tmp_path_factory.mktemp("reference")
    analytic_meshes.save_mesh(analytic_meshes.make_plate(), directory / "scans/plates/plate.ply")
    analytic_meshes.save_mesh(analytic_meshes.make_dome_on_plate(), directory / "scans/dishes/dome.ply")
    analytic_meshes.save_mesh(analytic_meshes.make_cake_on_plate(), directory / "scans/dishes/cake.ply")
    run_process(directory, options=SMALL_OPTIONS)
    return directory


@pytest.fixture
def workspace(reference_workspace, tmp_path):
    return shutil.copytree(reference_workspace, tmp_path / "workspace")


def test_copied_workspace_is_up_to_date(workspace):
    assert rerun_and_list_written_files(workspace) == set()


def test_only_changed_scan_is_reprocessed(workspace):
    analytic_meshes.save_mesh(analytic_meshes.make_ball_on_plate(), workspace / "scans/dishes/cake.ply")

    assert {name.partition("/")[0] for name in rerun_and_list_written_files(workspace)} == {"cake"}

    volume_cm3 = foodscan.Dataset(workspace / "dataset")["cake"].record.food_volume_cm3
    assert volume_cm3 == pytest.approx(analytic_meshes.BALL_CM3, rel=0.01)


@pytest.mark.parametrize(
    ("revised_stage", "expected_calls"),
    [
        # The meshes come out the same, so the views and samples remain valid.
        (StageName.INGEST, {"read_scan", "measure_scaled_scan"}),
        (StageName.FILL, {"measure_scaled_scan"}),
        (StageName.RENDER, {"render_views", "sample_clouds"}),
        (StageName.SAMPLE, {"sample_clouds"}),
    ],
)
def test_new_revision_recomputes_stage_and_its_dependants(workspace, monkeypatch, revised_stage, expected_calls):
    from foodscan.pipeline import measure_job, render_job

    calls = set()

    def record_calls(module, name):
        function = getattr(module, name)

        def call_and_record(*arguments, **keyword_arguments):
            calls.add(name)
            return function(*arguments, **keyword_arguments)

        monkeypatch.setattr(module, name, call_and_record)

    record_calls(measure_job, "read_scan")
    record_calls(measure_job, "measure_scaled_scan")
    record_calls(render_job, "render_views")
    record_calls(render_job, "sample_clouds")
    # The jobs must run in this process to see the patches.
    monkeypatch.setattr(runner, "ProcessExecutor", lambda _: nullcontext(SerialExecutor()))
    monkeypatch.setitem(cache.STAGE_REVISIONS, revised_stage, cache.STAGE_REVISIONS[revised_stage] + 1)
    (workspace / "scans/dishes/cake.ply").unlink()

    assert run_process(workspace)["dome"].record.status == "ok"
    assert calls == expected_calls

    calls.clear()
    run_process(workspace)
    assert calls == set()


@pytest.mark.parametrize("revised_stage", STAGE_NAMES)
def test_revision_changes_only_downstream_fingerprints(monkeypatch, revised_stage):
    def compute_fingerprints():
        return {stage: cache.compute_stage_fingerprint(stage, "input") for stage in STAGE_NAMES}

    original_fingerprints = compute_fingerprints()
    monkeypatch.setitem(cache.STAGE_REVISIONS, revised_stage, cache.STAGE_REVISIONS[revised_stage] + 1)

    changed_stages = {stage for stage, _ in compute_fingerprints().items() - original_fingerprints.items()}

    expected_stages = set(STAGE_NAMES[STAGE_NAMES.index(revised_stage) :])
    if StageName.MEASURE in expected_stages:
        expected_stages -= {StageName.RENDER, StageName.SAMPLE}
    assert changed_stages == expected_stages


def test_legacy_dataset_is_recomputed_and_keeps_items_without_scans(workspace, reference_workspace):
    dataset_directory = workspace / "dataset"
    convert_to_legacy_dataset(dataset_directory)
    (workspace / "scans/dishes/cake.ply").unlink()

    dataset = run_process(workspace)

    actual, expected = read_file_contents(dataset_directory), read_file_contents(reference_workspace / "dataset")
    for name in expected:
        if name.startswith(("items/", "plates/")) and name != "items/cake/item.json":
            assert actual[name] == expected[name], name
    assert dataset["cake"].record.reason_codes == [ItemReason.SCAN_MISSING]
    assert dataset["cake"].record.food_volume_cm3 == pytest.approx(analytic_meshes.CAKE_CM3, rel=0.01)
    assert set(get_source_directories(dataset).values()) == {"../scans"}
    assert {name for name in actual if name.startswith(".cache/")} <= expected.keys()


@pytest.mark.parametrize("prepare_dataset", [convert_to_legacy_dataset, lambda path: shutil.rmtree(path / ".cache")])
def test_id_conflict_is_rejected_in_legacy_dataset_and_without_cache(workspace, prepare_dataset):
    prepare_dataset(workspace / "dataset")
    analytic_meshes.save_mesh(analytic_meshes.make_ball_on_plate(), workspace / "tuesday/dishes/dome.ply")

    with pytest.raises(UsageError, match=r"would replace `dome`.*delete items/dome"):
        run_process(workspace, "tuesday")

    shutil.rmtree(workspace / "dataset/items/dome")
    assert run_process(workspace, "tuesday", until="ingest")["dome"].record.origin.directory == "../tuesday"


def test_moved_scan_directory_updates_all_of_its_records(workspace):
    (workspace / "scans/dishes/cake.ply").unlink()
    (workspace / "scans").rename(workspace / "archive")

    dataset = run_process(workspace, "archive")

    assert get_source_directories(dataset) == dict.fromkeys(("plate", "cake", "dome"), "../archive")


def test_render_leaves_geometry_unchanged(run_cli, workspace):
    previous_mtimes = get_mtimes(workspace / "dataset")
    shutil.rmtree(workspace / "scans")

    run_cli("render", workspace / "dataset", "--views", 3, "--size", "40x30", "--workers", 1)

    mtimes = get_mtimes(workspace / "dataset")
    assert all(mtime == previous_mtimes[name] for name, mtime in mtimes.items() if name.endswith(".ply"))
    item = foodscan.Dataset(workspace / "dataset")["dome"]
    assert [view.mask.shape for view in item.views()] == [(30, 40)] * 3
    assert len(item.clouds().partial) == 3


def test_missing_and_truncated_files_are_regenerated_identically(workspace, reference_workspace):
    item_directory = workspace / "dataset/items"
    (item_directory / "dome/food.ply").write_bytes(b"ply\n")
    (item_directory / "cake/clouds.npz").unlink()
    shutil.rmtree(workspace / "dataset/.cache")

    run_process(workspace)

    for name, expected_content in read_file_contents(reference_workspace / "dataset/items").items():
        assert (item_directory / name).read_bytes() == expected_content, name


def test_item_is_excluded_while_its_scan_is_missing(workspace):
    moved_scan = (workspace / "scans/dishes/dome.ply").rename(workspace / "dome.ply")
    item = run_process(workspace)["dome"]
    assert item.record.status == "excluded"
    assert item.path("food.ply").exists()

    moved_scan.rename(workspace / "scans/dishes/dome.ply")
    assert run_process(workspace)["dome"].record.status == "ok"


def test_dish_is_remeasured_when_its_plate_is_added(workspace):
    moved_plate = (workspace / "scans/plates/plate.ply").rename(workspace / "plate.ply")
    item = run_process(workspace)["dome"]
    assert (item.record.status, item.record.plate) == ("review", None)
    assert not (item.directory / "plate.ply").exists()

    moved_plate.rename(workspace / "scans/plates/plate.ply")
    record = run_process(workspace)["dome"].record
    assert (record.status, record.plate) == ("ok", "plate")
    assert record.food_volume_cm3 == pytest.approx(analytic_meshes.DOME_CM3, rel=0.01)


def test_acceptance_lapses_when_volume_changes(workspace):
    (workspace / "scans/scans.csv").write_text("id,decision\ncake,accepted\ndome,excluded\n")
    assert [item.record.status for item in run_process(workspace)] == ["accepted", "excluded"]

    analytic_meshes.save_mesh(analytic_meshes.make_ball_on_plate(), workspace / "scans/dishes/cake.ply")
    record = run_process(workspace)["cake"].record
    assert record.status != "accepted"
    assert ItemReason.ACCEPTANCE_LAPSED in record.reason_codes


def test_user_columns_reach_items_csv_escaped_without_recomputation(workspace):
    (workspace / "scans/scans.csv").write_text("id,category,Cook\ncake,=1+1,@home\n")

    assert rerun_and_list_written_files(workspace) == {"cake/item.json"}

    row = read_rows_by_id(workspace / "dataset/items.csv")["cake"]
    assert (row["category"], row["Cook"]) == ("'=1+1", "'@home")


def test_corrupt_scan_fails_only_its_item(run_cli, workspace):
    dish_directory, dataset_directory = workspace / "scans/dishes", workspace / "dataset"
    (dish_directory / "blank.obj").touch()
    (dish_directory / "half.ply").write_bytes((dish_directory / "dome.ply").read_bytes()[:300_000])

    result = run_cli("process", workspace / "scans", "--out", dataset_directory, expected_status=1)

    statuses = {item_id: row["status"] for item_id, row in read_rows_by_id(dataset_directory / "items.csv").items()}
    assert statuses == {"cake": "ok", "dome": "ok", "half": "failed", "blank": "failed"}
    for item_id, file_name, cause in (("blank", "blank.obj", "is empty"), ("half", "half.ply", "truncated")):
        assert read_reason_codes(dataset_directory, item_id) == [FailureReason.UNREADABLE_SCAN]
        assert any(file_name in line and cause in line for line in result.stdout.splitlines())


def test_running_one_stage_at_a_time_produces_same_item(workspace, reference_workspace):
    shutil.rmtree(workspace / "dataset")
    (workspace / "scans/dishes/cake.ply").unlink()
    for stage in STAGE_NAMES:
        item = run_process(workspace, options=SMALL_OPTIONS, until=stage.value)["dome"]
        assert list(item.record.stages)[-1] == stage
        assert (item.record.status == "ok") == (StageName.MEASURE in item.record.stages)
    assert item.record == foodscan.Dataset(reference_workspace / "dataset")["dome"].record


@pytest.mark.parametrize("until", ["ingest", "centre"])
def test_rerun_of_early_stage_starts_no_job(workspace, capsys, until):
    shutil.rmtree(workspace / "dataset")
    for is_rerun in (False, True):
        process_scans(workspace, "scans", until=until)
        assert ("Meals" in capsys.readouterr().err) != is_rerun


def test_invalid_arguments_change_no_files(run_cli, workspace):
    scans, dataset, papers = workspace / "scans", workspace / "dataset", workspace / "papers"
    papers.mkdir()
    (papers / "draft.txt").write_text("unrelated")
    previous_mtimes = get_mtimes(workspace)
    arguments_by_expected_message = {
        "no scans": (papers, "--out", dataset),
        "is not a directory": (workspace / "typo", "--out", dataset),
        "is a dataset": (dataset, "--out", workspace / "new"),
        "is not empty": (scans, "--out", papers),
        "never modifies. Set `--out`": (scans, "--out", scans / "dataset"),
        "Unknown stage": (scans, "--out", dataset, "--until", "volume"),
        "Did you mean render.views": (scans, "--out", dataset, "--set", "render.veiws=3"),
    }

    for expected_message, arguments in arguments_by_expected_message.items():
        assert expected_message in run_cli("process", *arguments, expected_status=2).stderr
    with lock_directory(dataset):
        assert "Another foodscan run" in run_cli("process", scans, "--out", dataset, expected_status=2).stderr

    assert get_mtimes(workspace) == previous_mtimes
