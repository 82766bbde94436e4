"""End-to-end tests of `foodscan estimate` and `foodscan.estimate_meals`."""

import json
import shutil
from dataclasses import replace
from statistics import fmean, median

import numpy as np
import pytest
import trimesh
from PIL import Image

import foodscan
from foodscan.calibration.scale import Calibration, save_calibration
from foodscan.errors import UsageError
from foodscan.simulate.scan_writer import write_frames
from support.analytic_meshes import (
    BALL_CM3,
    DOME_CM3,
    apply_random_pose,
    make_ball_on_plate,
    make_dome_on_plate,
    make_plate,
    make_soup_in_plate,
    revolve_profile,
    save_mesh,
)
from support.assertions import get_mtimes, read_rows_by_id
from support.rgbd_frames import BOWL_PROFILE_MM, BOWL_SOUP_CM3, make_sphere, place_solid, render_frame, save_frame


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    directory = tmp_path_factory.mktemp("workspace")
    save_frame(directory / "meals/ball_1", make_plate(), make_sphere(30)[0])
    save_frame(directory / "meals/ball_2", make_plate(), make_sphere(30)[0], azimuth_deg=200, seed=1)
    save_frame(directory / "leftovers", make_plate(), make_sphere(20)[0])
    save_frame(directory / "empty", make_plate())
    return directory


def estimate_quietly(inputs, **options):
    return foodscan.estimate_meals(inputs, progress=False, **options)


def compute_relative_errors(results, truth):
    return [abs(result["food_volume_cm3"] / float(truth[result["id"]]["food_volume_cm3"]) - 1) for result in results]


def test_phantoms_with_reference_plates(run_cli, shared_directory):
    scans = shared_directory / "phantoms/still/scans"
    truth = read_rows_by_id(shared_directory / "phantoms/still/truth.csv")
    initial_mtimes = get_mtimes(scans)
    results = json.loads(run_cli("estimate", scans / "dishes", "--plates", scans / "plates", "--json").stdout)
    expected_plates = [(meal_id, row["plate"]) for meal_id, row in truth.items()]
    assert [(result["id"], result["plate"]) for result in results] == expected_plates
    assert fmean(compute_relative_errors(results, truth)) < 0.06
    assert {result["status"] for result in results} == {"ok"}
    assert get_mtimes(scans) == initial_mtimes


def test_phantoms_with_inferred_plates_on_several_workers(run_cli, shared_directory):
    dishes = shared_directory / "phantoms/still/scans/dishes"
    truth = read_rows_by_id(shared_directory / "phantoms/still/truth.csv")
    results = json.loads(run_cli("estimate", dishes, dishes, "--json", "--workers", 2).stdout)
    assert results[:12] == results[12:]
    assert median(compute_relative_errors(results, truth)) < 0.076
    for result in results:
        row, (lower_cm3, upper_cm3) = truth[result["id"]], result["interval_cm3"]
        assert lower_cm3 < result["food_volume_cm3"] < upper_cm3
        total_cm3 = sum(food["volume_cm3"] for food in result["foods"])
        assert result["food_volume_cm3"] == pytest.approx(total_cm3, abs=0.2)
        assert (result["status"] == "review") == (row["category"] == "soup" or row["plate"] == "bowl")
        assert bool(result["reason_codes"]) == bool(result["note"])


def test_real_olives_match_their_mass(shared_directory, tmp_path):
    directory = shutil.copytree(shared_directory / "real/realsense/nutrition5k_dish_1556572657", tmp_path / "olives")
    directory.chmod(0o755)
    intrinsics = {"width": 640, "height": 480, "intrinsic_matrix": [615, 0, 0, 0, 615, 0, 320, 240, 1]}
    (directory / "camera_intrinsic.json").write_text(json.dumps(intrinsics))
    (estimate,) = estimate_quietly(directory, food="olives")
    # The olives weigh 36 g, and their density is about 1 g/cm³.
    assert estimate.interval_cm3[0] < 36 < estimate.interval_cm3[1] < 60


def test_clip_and_full_scan_are_measured(shared_directory, tmp_path):
    orbit = shared_directory / "phantoms/orbit"
    ((meal_id, row),) = read_rows_by_id(orbit / "truth.csv").items()
    ignore_late_frames = shutil.ignore_patterns("0000[1-9]*")
    clip = shutil.copytree(orbit / "scans/dishes" / meal_id, tmp_path / "clip", ignore=ignore_late_frames)
    scan = save_mesh(apply_random_pose(make_ball_on_plate(), np.random.default_rng(0)), tmp_path / "scan.ply", 1000)
    clip_estimate, scan_estimate = estimate_quietly([clip, scan])
    assert clip_estimate.food_volume_cm3 == pytest.approx(float(row["food_volume_cm3"]), rel=0.1)
    assert scan_estimate.food_volume_cm3 == pytest.approx(BALL_CM3, rel=0.04)
    assert (clip_estimate.status, scan_estimate.status) == ("ok", "ok")


@pytest.mark.parametrize("sweep_deg", [0, 10, 30])
def test_one_sided_clip_preserves_silhouette(tmp_path, sweep_deg):
    cake, true_cm3 = place_solid(trimesh.creation.box((60, 50, 35)))
    frames = [
        render_frame(make_plate(), cake, azimuth_deg=azimuth_deg, seed=index)
        for index, azimuth_deg in enumerate(np.linspace(20, 20 + sweep_deg, 7))
    ]
    write_frames(tmp_path / "clip", frames)
    assert estimate_quietly(tmp_path / "clip")[0].food_volume_cm3 == pytest.approx(true_cm3, rel=0.06)


def test_viewer_mesh_export_matches_its_snapshot(shared_directory):
    viewer = shared_directory / "viewer"
    export, snapshot = estimate_quietly([viewer / "export_ascii.ply", viewer / "snapshot_Depth.raw"])
    assert export.food_volume_cm3 == pytest.approx(snapshot.food_volume_cm3, rel=0.04)


def test_soup_is_measured_in_scan_without_table(tmp_path):
    save_mesh(revolve_profile(BOWL_PROFILE_MM), tmp_path / "plates/bowl.ply")
    soup = revolve_profile([(0, 46), (62, 46), *BOWL_PROFILE_MM[2:]])
    scan = save_mesh(soup.select_faces(soup.area_vectors[:, 2] > 0), tmp_path / "soup.ply")
    (estimate,) = estimate_quietly(scan, plates=tmp_path / "plates")
    assert estimate.food_volume_cm3 == pytest.approx(BOWL_SOUP_CM3, rel=0.03)


def test_output_overwrites_only_earlier_estimates(workspace, tmp_path):
    meal = workspace / "leftovers"
    (tmp_path / "leftovers.ply").write_text("a scan")
    with pytest.raises(UsageError, match="would be overwritten"):
        estimate_quietly(meal, out=tmp_path)
    assert (tmp_path / "leftovers.ply").read_text() == "a scan"
    assert estimate_quietly(meal, out=tmp_path / "new") == estimate_quietly(meal, out=tmp_path / "new")


def test_command_prints_nutrients_and_comparison_and_writes_outputs(run_cli, workspace, tmp_path):
    truth_path, output_directory = tmp_path / "truth.csv", tmp_path / "out"
    truth_path.write_text(f"Food;Volume (ml)\nball;{BALL_CM3:.1f}\n".replace(".", ","))
    result = run_cli(
        "estimate", workspace / "meals", "--food", "Orange", "--truth", truth_path, "--out", output_directory
    )
    for expected_text in ("kcal", "g/cm³", "Oranges, raw", "uncompleted", "113.1"):
        assert expected_text in result.stdout
    mesh = trimesh.load_mesh(output_directory / "ball_1.ply")
    assert mesh.is_volume
    assert mesh.volume * 1e6 == pytest.approx(BALL_CM3, rel=0.05)
    assert Image.open(output_directory / "ball_2.png").width > 600


def test_unmeasurable_inputs_fail_with_reason_code_and_no_volume(run_cli, workspace, tmp_path):
    table_frame = render_frame()
    write_frames(tmp_path / "table", [table_frame])
    write_frames(tmp_path / "no_depth", [replace(table_frame, depth=0 * table_frame.depth)])
    Image.fromarray(table_frame.colour).save(tmp_path / "photo.jpg")
    (tmp_path / "truncated.ply").write_text("ply\n")
    expected_codes = {
        workspace / "empty": "empty_plate",
        tmp_path / "table": "no_meal_in_view",
        tmp_path / "no_depth": "no_valid_depth",
        tmp_path / "photo.jpg": "photo_without_model",
        tmp_path / "truncated.ply": "unreadable_scan",
    }
    output = run_cli("estimate", *expected_codes, workspace / "leftovers", "--json", expected_status=1).stdout
    *failures, success = json.loads(output)
    for result, (path, expected_code) in zip(failures, expected_codes.items(), strict=True):
        assert (result["status"], result["food_volume_cm3"], result["interval_cm3"]) == ("failed", None, None)
        assert result["reason_codes"] == [expected_code]
        assert path.name in result["note"]
    assert (success["status"], success["reason_codes"]) == ("ok", [])


def test_notes_name_flags_on_command_line_and_parameters_in_python(run_cli, tmp_path):
    frame = save_frame(tmp_path / "no_plate", make_sphere(35, base_height_mm=0)[0])
    (cli_result,) = json.loads(run_cli("estimate", frame, "--json").stdout)
    (estimate,) = estimate_quietly(frame)
    assert cli_result["reason_codes"] == estimate.reason_codes == ["no_plate_in_view"]
    assert "`--plate none`" in cli_result["note"]
    assert '`plate="none"`' in estimate.note


def test_amount_eaten_is_meal_minus_leftovers(workspace, tmp_path):
    meals, leftovers = workspace / "meals", workspace / "leftovers"
    partly_eaten, fully_eaten = estimate_quietly(meals, after=[leftovers, workspace / "empty"], food="orange")
    true_cm3 = BALL_CM3 * (1 - (20 / 30) ** 3)
    assert partly_eaten.eaten.food_volume_cm3 == pytest.approx(true_cm3, rel=0.06)
    assert partly_eaten.eaten.interval_cm3[0] < true_cm3 < partly_eaten.eaten.interval_cm3[1]
    served_g, leftover_g, eaten_g = (part.foods[0].nutrients.mass_g for part in partly_eaten.parts)
    assert eaten_g == pytest.approx(served_g - leftover_g, abs=0.2)
    assert (fully_eaten.after.food_volume_cm3, fully_eaten.eaten.food_volume_cm3) == (0, fully_eaten.food_volume_cm3)
    assert (fully_eaten.after.status, fully_eaten.after.reason_codes) == ("ok", ["no_leftovers"])

    milk = save_frame(tmp_path / "milk", make_soup_in_plate())
    (with_milk,) = estimate_quietly(leftovers, after=milk)
    assert with_milk.after.reason_codes == ["no_food_above_support", "high_plate_floor"]
    assert (with_milk.eaten.food_volume_cm3, with_milk.eaten.reason_codes) == (None, ["eaten_input_failed"])
    swapped = estimate_quietly(leftovers, after=meals / "ball_1")[0].eaten
    assert (swapped.status, swapped.food_volume_cm3, swapped.reason_codes) == (
        "failed",
        None,
        ["leftovers_exceed_meal"],
    )
    uneaten = estimate_quietly(leftovers, after=leftovers)[0].eaten
    assert (uneaten.status, uneaten.reason_codes) == ("review", ["eaten_below_uncertainty"])


def test_calibration_applies_only_to_same_scanner_type(tmp_path):
    frame = save_frame(tmp_path / "oversized", make_dome_on_plate(), scale=1.05)
    estimates = {}
    for device in ("realsense", "mesh"):
        calibration = Calibration(scale=1 / 1.05, scale_uncertainty=0.001, edge_mm=73.5, cube_edge_mm=70, device=device)
        save_calibration(calibration, tmp_path / "cube.json")
        (estimates[device],) = estimate_quietly(frame, calibration=tmp_path / "cube.json")
    assert estimates["realsense"].food_volume_cm3 == pytest.approx(DOME_CM3, rel=0.03)
    assert estimates["mesh"].food_volume_cm3 == pytest.approx(DOME_CM3 * 1.05**3, rel=0.03)
    assert (estimates["realsense"].status, estimates["mesh"].status) == ("ok", "review")
    assert estimates["mesh"].reason_codes == ["calibration_scanner_mismatch"]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"food": "gravel"}, "unknown or ambiguous"),
        ({"plates": "missing"}, "not a directory"),
        ({"after": "leftovers"}, "one for each meal"),
        ({"out": "meals"}, "overlaps the read-only inputs"),
        ({"calibration": "missing.json"}, "`calibration=`"),
        ({"plate_diameter_mm": 260}, "only to photos"),
        ({"plate": "bowl"}, "requires `plates=`"),
        ({"workers": -1}, "at least 1"),
    ],
)
def test_invalid_arguments_are_rejected(workspace, monkeypatch, options, expected_message):
    monkeypatch.chdir(workspace)
    with pytest.raises(UsageError, match=expected_message):
        estimate_quietly("meals", **options)


def test_process_infers_plate_of_dish_without_reference_plate(tmp_path):
    save_mesh(make_dome_on_plate(), tmp_path / "scans/dome.ply")
    options = {"render.renderer": "raycast", "render.views": 2, "render.width": 96, "render.height": 96}
    item = foodscan.process(tmp_path / "scans", tmp_path / "dataset", options=options, progress=False)["dome"]
    assert item.record.status == "review"
    assert item.record.food_volume_cm3 == pytest.approx(DOME_CM3, rel=0.03)
    assert item.meal().food.volume_m3 * 1e6 == pytest.approx(item.record.food_volume_cm3, rel=1e-3)
    assert set(np.unique(next(item.views()).mask)) == {0, 1, 2}
    occupancy = item.occupancy()
    is_food = (occupancy.dish & ~occupancy.plate)[: occupancy.uniform_count]
    assert is_food.mean() * np.ptp(occupancy.bounds, axis=0).prod() * 1e6 == pytest.approx(DOME_CM3, rel=0.15)


def test_plate_id_in_warning_is_not_parsed_as_markup(run_cli, workspace, tmp_path):
    save_mesh(make_plate(), tmp_path / "plates/plate.ply")
    (tmp_path / "plates/[b]:pizza:.obj").touch()
    result = run_cli("estimate", workspace / "leftovers", "--plates", tmp_path / "plates", "--workers", 1, "--json")
    assert "Warning: Plate [b]:pizza: is skipped." in result.stderr
