"""Several scan directories feed one dataset."""

import shutil

import pytest

from foodscan.calibration.scale import Calibration, save_calibration
from foodscan.calibration.selection import ScaleCorrection
from foodscan.dataset.layout import StageName
from foodscan.dataset.records import Origin, Record
from foodscan.dataset.writer import DatasetWriter
from foodscan.errors import UsageError
from foodscan.ingest.discovery import find_scans
from foodscan.io.files import write_bytes
from foodscan.pipeline import cache, measuring, process
from foodscan.pipeline.provenance import resolve_batch
from foodscan.pipeline.sources import Source, SourceIndex
from support.analytic_meshes import CAKE_CM3, make_cake_on_plate, make_plate, save_mesh
from support.assertions import get_mtimes
from support.workspaces import create_workspace, process_scans


@pytest.fixture(scope="module")
def reference_workspace(tmp_path_factory):
    """week1/ is processed. week2/ has only the dish `cake`, on the plate of week1/."""
    directory = create_workspace(tmp_path_factory.mktemp("reference"))
    save_mesh(make_cake_on_plate(), directory / "week2/dishes/cake.ply")
    return directory


@pytest.fixture
def workspace(reference_workspace, tmp_path):
    return shutil.copytree(reference_workspace, tmp_path / "workspace")


def add_calibration(scan_directory, scale):
    calibration = Calibration(scale=scale, scale_uncertainty=0, edge_mm=70 / scale, cube_edge_mm=70, device="mesh")
    save_calibration(calibration, scan_directory / "calibration/ipad.json")


def get_causes(dataset):
    return {change.id: change.causes for change in dataset.changes.volume_changes}


def test_second_directory_uses_the_plate_and_changes_no_other_item(workspace, run_cli):
    dome_mtimes = get_mtimes(workspace / "dataset/items/dome")
    (workspace / "week2/scans.csv").write_text("id,category\ncake,sponge\n")

    stdout = run_cli("process", workspace / "week2", "--out", workspace / "dataset", "--workers", 1).stdout

    assert "Added 1 item: cake.\nUsed from other scan directories: plate plate.\nNo existing volume changed." in stdout
    assert "1 ok from this directory; 2 ok in the dataset" in stdout
    assert get_mtimes(workspace / "dataset/items/dome") == dome_mtimes
    mtimes = get_mtimes(workspace / "dataset")
    for scan_directory in ("week1", "week2", "week1"):
        dataset = process_scans(workspace, scan_directory)
        assert list(dataset.changes.format_lines()) == ["No existing volume changed."]
    assert get_mtimes(workspace / "dataset") == mtimes
    assert dataset["cake"].record.category == "sponge"

    (workspace / "week1/dishes/dome.ply").unlink()
    assert process_scans(workspace, "week2")["dome"].record.status == "ok"
    dataset = process_scans(workspace, "week1")
    assert [item.record.status for item in dataset] == ["ok", "excluded"]
    assert dataset.changes.removed_ids == ["dome"]


def test_plate_and_calibration_need_neither_the_cache_nor_their_directory(workspace, monkeypatch):
    add_calibration(workspace / "week1", 0.97)
    dataset = process_scans(workspace, until="measure")
    assert get_causes(dataset) == {"dome": ["calibration"]}
    assert "(-8." in str(dataset.changes.volume_changes[0])
    shutil.rmtree(workspace / "week1")
    shutil.rmtree(workspace / "dataset/.cache")
    monkeypatch.setitem(cache.STAGE_REVISIONS, StageName.INGEST, 0)

    grown = process_scans(workspace, "week2", until="measure")

    record = grown["cake"].record
    assert (record.status, record.plate, record.calibration) == ("ok", "plate", "ipad")
    assert record.food_volume_cm3 == pytest.approx(CAKE_CM3 * 0.97**3, rel=0.02)
    assert grown["dome"].record == dataset["dome"].record
    assert grown.changes.outdated_directories == {workspace / "week1": ["revision"]}


def test_rescanned_plate_and_new_calibration_apply_only_to_their_directory(workspace):
    save_mesh(make_plate(), workspace / "week2/plates/plate.ply", units_per_m=1000)
    (workspace / "week2/scans.csv").write_text("id,plate\ncake,plate\n")
    add_calibration(workspace / "week2", 0.99)
    dome_mtimes = get_mtimes(workspace / "dataset/items/dome")

    for scan_directory in ("week2", "week1", "week2"):
        dataset = process_scans(workspace, scan_directory, until="measure")

    assert {name: plate.scale_factor for name, plate in dataset.plates.items()} == {"plate": 1, "plate@2": 0.99}
    assert (dataset["cake"].record.plate, dataset["cake"].record.status) == ("plate@2", "ok")
    assert get_mtimes(workspace / "dataset/items/dome") == dome_mtimes


def test_first_calibration_corrects_a_version_of_the_uncalibrated_plate(workspace):
    add_calibration(workspace / "week2", 0.99)
    (workspace / "week3/dishes").mkdir(parents=True)
    shutil.copy(workspace / "week2/dishes/cake.ply", workspace / "week3/dishes/copy.ply")
    dome_mtimes = get_mtimes(workspace / "dataset/items/dome")
    for scan_directory in ("week2", "week3"):
        dataset = process_scans(workspace, scan_directory, until="measure")

    assert {name: plate.scale_factor for name, plate in dataset.plates.items()} == {"plate": 1, "plate@2": 0.99}
    assert [item.record.plate for item in dataset] == ["plate@2", "plate@2", "plate"]
    assert dataset["cake"].record.food_volume_cm3 == pytest.approx(CAKE_CM3 * 0.99**3, rel=0.02)
    assert get_mtimes(workspace / "dataset/items/dome") == dome_mtimes
    mtimes = get_mtimes(workspace / "dataset")
    for scan_directory in ("week1", "week2", "week3"):
        process_scans(workspace, scan_directory, until="measure")
    assert get_mtimes(workspace / "dataset") == mtimes


def test_other_directories_are_rendered_for_new_options_but_not_for_a_new_revision(workspace, monkeypatch):
    dome_mtimes = get_mtimes(workspace / "dataset/items/dome")
    monkeypatch.setitem(cache.STAGE_REVISIONS, StageName.RENDER, 0)
    process_scans(workspace, "week2")
    assert get_mtimes(workspace / "dataset/items/dome") == dome_mtimes
    assert [len(item.cameras) for item in process_scans(workspace, "week2", options={"render.views": 2})] == [2, 2]


def test_failed_rebuild_of_another_directorys_plate_is_retried(workspace, monkeypatch, capsys):
    def raise_memory_error(_):
        raise MemoryError

    shutil.rmtree(workspace / "dataset/.cache")
    with monkeypatch.context() as patches:
        patches.setattr(measuring, "run_measure_job", raise_memory_error)
        assert process_scans(workspace, "week2", until="measure").plates["plate"].status == "ok"
    assert "Plate plate could not be rebuilt" in capsys.readouterr().err
    assert process_scans(workspace, "week2", until="measure")["cake"].record.plate == "plate"


def test_legacy_dataset_provides_the_plate_from_its_scan_directory(workspace):
    writer = DatasetWriter(workspace / "dataset")
    for record in (*writer.read_plate_records(), *writer.read_item_records()):
        origin = record.origin.model_copy(update={"directory": None})
        writer.save_record(record.model_copy(update={"origin": origin, "baseline": None}))
    shutil.rmtree(workspace / "dataset/.cache")
    for name in ("sources.json", "plates/plate.npz"):
        (workspace / "dataset" / name).unlink()
    write_bytes(writer.get_cache_path("scans-folder"), b"../week1")

    dataset = process_scans(workspace, "week2", until="measure")

    assert [(item.record.status, item.record.plate) for item in dataset] == [("ok", "plate")] * 2
    assert dataset["dome"].record.origin.directory == "../week1"


def test_change_is_reported_after_an_interruption_and_lapses_a_new_acceptance(workspace, monkeypatch):
    shutil.copy(workspace / "week2/dishes/cake.ply", workspace / "week1/dishes/dome.ply")
    (workspace / "week1/scans.csv").write_text("id,decision\ndome,accepted\n")

    def interrupt_run(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):
        patches.setattr(process, "write_report", interrupt_run)
        process_scans(workspace, until="measure", options={"geometry.cell_mm": 2.9})
    dataset = process_scans(workspace, until="measure")

    assert get_causes(dataset) == {"dome": ["scan", "options"]}
    assert dataset["dome"].record.reason_codes == ["acceptance_lapsed"]
    assert get_causes(process_scans(workspace, until="measure")) == {}


def test_identical_scan_under_another_id_joins_the_existing_split(workspace, capsys):
    (workspace / "week1/scans.csv").write_text("id,split\ndome,test\n")
    process_scans(workspace, options={"split.test": 0, "split.val": 0})
    shutil.copy(workspace / "week1/dishes/dome.ply", workspace / "week2/dishes/copy.ply")

    dataset = process_scans(workspace, "week2", until="ingest")

    assert {item.record.id: item.record.split for item in dataset} == {"cake": "train", "copy": "test", "dome": "test"}
    assert "copy, dome are byte-identical" in capsys.readouterr().err


def test_misspelt_holdout_is_rejected_before_it_is_saved(workspace):
    (workspace / "week2/scans.csv").write_text("id,category\ncake,rice\n")
    mtimes = get_mtimes(workspace)
    with pytest.raises(UsageError, match="Did you mean rice"):
        process_scans(workspace, "week2", options={"split.holdout_categories": ["ricee"]})
    assert get_mtimes(workspace) == mtimes


def write_scan_files(directory, names):
    """Write a file for each letter of `names`: `p` is a plate. Upper case gives the same id another content."""
    for name in names:
        write_bytes(directory / ("plates" if name in "pP" else "dishes") / f"{name.lower()}.stl", name.encode())


def resolve_second_directory(directory, remaining_names, new_names, recorded_directory="../week1"):
    """Resolve week2/ with `new_names` against records of p, a, b and c. week1/ still has `remaining_names`."""
    writer = DatasetWriter(directory / "dataset")
    write_scan_files(directory / "original", "pabc")
    for entry in find_scans(directory / "original").entries:
        (sha256,) = cache.hash_file_sets([[entry.path]])
        source = entry.path.relative_to(directory / "original").as_posix()
        origin = Origin(kind="scan", directory=recorded_directory, source=source, sha256=sha256)
        writer.save_record(Record(id=entry.id, kind=entry.role, origin=origin))
    if recorded_directory:
        writer.get_plate_scan_path("p").touch()
    write_scan_files(directory / "week1", remaining_names)
    write_scan_files(directory / "week2", new_names)
    return resolve_batch(find_scans(directory / "week2"), writer)


@pytest.mark.parametrize(
    ("remaining_names", "new_names", "expected_ids", "is_successor"),
    [
        pytest.param("pabc", "pd", "d", False, id="copied plate"),
        pytest.param("pabc", "Pd", "d p@2", False, id="rescanned plate"),
        pytest.param("pabc", "pabd", "d", False, id="copied meals"),
        pytest.param("pabc", "pabcd", "a b c d p", True, id="copied directory"),
        pytest.param("pbc", "ad", "a d", False, id="moved meal"),
        pytest.param("", "pad", "d", False, id="copied meal, first directory unmounted"),
        pytest.param("", "pabCd", "a b c d p", True, id="moved directory with a rescan"),
    ],
)
def test_only_a_moved_or_complete_copy_takes_over_a_directory(
    tmp_path, remaining_names, new_names, expected_ids, is_successor
):
    batch = resolve_second_directory(tmp_path, remaining_names, new_names)
    assert [entry.id for entry in batch.scans.entries] == expected_ids.split()
    assert batch.previous_directories == ({"../week1"} if is_successor else set())


@pytest.mark.parametrize(
    ("remaining_names", "new_names", "recorded_directory"),
    [("pabc", "pabC", "../week1"), ("", "paC", "../week1"), ("", "pABC", None), ("", "aC", None)],
)
def test_copied_meal_does_not_permit_replacing_another(tmp_path, remaining_names, new_names, recorded_directory):
    with pytest.raises(UsageError, match=r"would replace .*delete .*items/c"):
        resolve_second_directory(tmp_path, remaining_names, new_names, recorded_directory)


def test_records_without_a_directory_are_adopted_by_their_scans(tmp_path):
    assert resolve_second_directory(tmp_path, "", "pab", None).previous_directories == {None}


@pytest.mark.parametrize(
    ("directory", "requested_id", "expected_factors"),
    [
        ("week1", None, []),
        ("week1", "ipad.json", [0.98]),
        ("week3", None, [0.95, 0.97]),
        ("week4", None, [0.95, 0.97]),
        ("week5", None, [0.95, 0.96]),
        ("week5", "IPAD", [0.97]),
    ],
)
def test_calibrations_are_inherited_from_earlier_directories(directory, requested_id, expected_factors):
    corrections_by_directory = {
        "week1": [],
        "week2": [ScaleCorrection("ipad", 0.98, device="mesh"), ScaleCorrection("d415", 0.95, device="realsense")],
        "week3": [ScaleCorrection("ipad", 0.97, device="mesh")],
        "week4": [],
        "week5": [ScaleCorrection("may", 0.96, device="mesh")],
    }
    sources = [
        Source(directory=name, calibrations={correction.id: correction for correction in corrections})
        for name, corrections in corrections_by_directory.items()
    ]
    calibrations = SourceIndex(sources=sources).select_calibrations(directory, requested_id)
    assert [correction.factor for correction in calibrations.corrections] == expected_factors
