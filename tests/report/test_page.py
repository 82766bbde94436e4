"""report.html in a real browser, opened from disk, for a dataset whose ids contain special characters."""

import base64
import csv
import io
import shutil

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

import foodscan
from foodscan.dataset.writer import DatasetWriter
from support.analytic_meshes import make_cake_on_plate, make_dome_on_plate, make_plate, save_mesh

DATASET_NAME = "data #1"
DOME_ID, FORMULA_ID, MARKUP_ID = "dome #1 100%? 寿司", "=1+1", "<img src=x onerror=alert(1)>"
MARKUP_CELL = '</script><!-- "rich"; $data\nsecond line'
MANIFEST_ROWS = [
    ["Week 3"],
    ["ID", "Mass (g)", "group", "reference_volume_cm3", "Cook", "Chill"],
    [DOME_ID, "500,5", "lunch", "30", MARKUP_CELL, "-1,5"],
    [],
    ["CAKE.ply", "50", "lunch", "60", "@home"],
    ["CAKE.ply", "50", "lunch", "60", "@home"],
    ["ID", "Mass (g)", "group", "reference_volume_cm3", "Cook", "Chill"],
    ["next week", "", "", "", "Ann"],
]
LOW_RESOLUTION_OPTIONS = {
    "geometry.cell_mm": 2.5,
    "render.renderer": "raycast",
    "render.views": 2,
    "render.width": 32,
    "render.height": 32,
}


def process_workspace(workspace, **arguments):
    return foodscan.process(workspace / "scans", workspace / DATASET_NAME, workers=1, progress=False, **arguments)


@pytest.fixture(scope="module")
def processed_workspace(tmp_path_factory):
    workspace = tmp_path_factory.mktemp("workspace")
    save_mesh(make_plate(), workspace / "scans/plates/plate.ply")
    save_mesh(make_dome_on_plate(), workspace / f"scans/dishes/{DOME_ID}.ply")
    save_mesh(make_cake_on_plate(), workspace / "scans/dishes/cake.ply")
    save_mesh(make_cake_on_plate(), workspace / f"scans/foods/{FORMULA_ID}.ply")  # A dish in foods/ requires review.
    (workspace / f"scans/dishes/{MARKUP_ID}.obj").touch()
    (workspace / "scans/plates/cracked.obj").touch()
    with (workspace / "scans/scans.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=";").writerows(MANIFEST_ROWS)
    process_workspace(workspace, options=LOW_RESOLUTION_OPTIONS, until="render")
    return workspace


@pytest.fixture
def workspace(processed_workspace, tmp_path):
    return shutil.copytree(processed_workspace, tmp_path / "workspace")


class ReportPage:
    def __init__(self, browser, download_directory):
        self.browser = browser
        self.download_directory = download_directory
        self.run_script = browser.execute_script
        download_behaviour = {"behavior": "allow", "downloadPath": str(download_directory)}
        browser.execute_cdp_cmd("Browser.setDownloadBehavior", download_behaviour)

    def open_report(self, workspace):
        self.browser.get((workspace / DATASET_NAME / "report.html").as_uri())

    def get_texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(element => element.textContent)"
        return self.run_script(script, selector)

    def is_displayed(self, element_id):
        return self.browser.find_element("id", element_id).is_displayed()

    def click_element(self, selector, text=""):
        elements = self.browser.find_elements("css selector", selector)
        next(element for element in elements if text in element.text).click()
        self.wait_until_idle()

    def press_keys(self, *keys):
        ActionChains(self.browser, duration=0).send_keys(*keys).perform()
        self.wait_until_idle()

    def wait_until(self, condition):
        WebDriverWait(self.browser, timeout=60, poll_frequency=0.05).until(lambda _: condition())

    def wait_until_idle(self):
        self.wait_until(lambda: self.run_script("return !document.querySelector('[aria-busy=true]')"))
        self.browser.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")

    def get_image_widths(self, selector):
        """Return the intrinsic width of each matching image, or 0 if its file does not load."""
        script = """const loadWidth = ({src}) => new Promise((resolve) => {
                      const image = Object.assign(new Image(), {src});
                      image.onload = image.onerror = () => resolve(image.naturalWidth);
                    });
                    return Promise.all([...document.querySelectorAll(arguments[0])].map(loadWidth))"""
        return self.run_script(script, selector)

    def read_canvas_colours(self):
        """Return the (N, 3) colours of the 3D view's opaque pixels."""
        data_url = self.run_script("return document.querySelector('canvas').toDataURL()")
        pixels = np.array(Image.open(io.BytesIO(base64.b64decode(data_url.partition(",")[2]))), int)
        return pixels[pixels[..., 3] == 255, :3]

    def download_decisions(self, expected_name, button_text=""):
        path = self.download_directory / expected_name
        self.click_element("#download button", button_text)
        self.wait_until(path.exists)
        return path


@pytest.fixture
def page(chromium, tmp_path):
    yield ReportPage(chromium, tmp_path)
    assert chromium.get_log("browser") == []


def test_review_items_sort_first_and_ids_are_not_parsed_as_html(page, processed_workspace):
    page.open_report(processed_workspace)
    assert page.get_texts("#gallery .name")[:3] == [FORMULA_ID, MARKUP_ID, DOME_ID]
    assert page.get_texts("#gallery .badge") == ["review", "failed", "ok", "ok"]
    assert page.get_texts("#summary") == ["2 of 4 items ready to use, 1 to review, 1 failed."]
    assert "Plate cracked failed" in page.get_texts("#alerts")[0]
    assert page.get_image_widths("img") == [288] * 4

    page.click_element("#gallery .card", DOME_ID)
    assert MARKUP_CELL in page.get_texts("#properties dd")
    assert page.get_image_widths("#renders img") == [32, 32]

    page.press_keys(Keys.LEFT)
    assert page.get_texts("#detail-name") == [MARKUP_ID]
    assert "is empty" in page.get_texts("#item-status")[0]
    assert not page.is_displayed("mesh-views")


def test_gallery_sorts_and_filters(page, processed_workspace):
    page.open_report(processed_workspace)
    page.click_element("#sort-order option", "Smallest")
    assert page.get_texts("#gallery .name") == [DOME_ID, "cake", FORMULA_ID, MARKUP_ID]
    page.click_element("#status-filter button", "ok")
    assert page.get_texts("#gallery .name") == [DOME_ID, "cake"]
    page.press_keys("/", "LUNCH 寿司")
    assert page.get_texts("#gallery .name") == [DOME_ID]


def test_3d_view_and_cross_section_display_the_meshes(page, processed_workspace):
    page.open_report(processed_workspace)
    page.click_element("#gallery .card", "cake")
    food_box, scale_bar_box = page.run_script(
        "return ['.food', '#scale-bar'].map(part => document.querySelector('#cross-section ' + part).getBBox())"
    )
    mm_per_px = float(page.get_texts("#cross-section text")[0].split()[0]) / scale_bar_box["width"]
    assert (food_box["width"] * mm_per_px, food_box["height"] * mm_per_px) == pytest.approx((56, 25), abs=1)

    page.press_keys("k", "3")
    assert page.get_texts("#modes [aria-pressed=true]") == ["Food3"]
    red, green, _ = page.read_canvas_colours().T
    assert len(red) > 1000
    assert np.mean(red > 3 * green) > 0.9

    page.press_keys("5")
    # A noise-free scan has near-zero residuals, which the colour map displays as grey.
    assert np.mean(np.ptp(page.read_canvas_colours(), axis=1) < 25) > 0.9


def test_checks_tab_displays_the_computed_statistics(page, processed_workspace):
    dataset = foodscan.Dataset(processed_workspace / DATASET_NAME)
    dome_cm3, cake_cm3 = (dataset[item_id].record.food_volume_cm3 for item_id in (DOME_ID, "cake"))
    page.open_report(processed_workspace)
    page.click_element("#tabs a", "Checks")
    assert page.get_texts("#agreement dd")[0] == f"{(dome_cm3 - 30 + cake_cm3 - 60) / 2:+.1f} cm³"
    assert page.get_texts("#repeatability dd")[0] == f"{(cake_cm3 - dome_cm3) / 2**0.5:.1f}\u00a0cm³"
    assert page.get_texts("#densities .link") == [DOME_ID]
    assert sorted(page.get_texts("#agreement circle")) == ["cake", DOME_ID]
    assert [label.split()[0] for label in page.get_texts("#agreement text.reference-line")] == [
        "limit",
        "bias",
        "limit",
    ]


def test_download_preserves_the_manifest_and_its_decisions_are_applied(page, workspace):
    original_records = [item.record for item in foodscan.Dataset(workspace / DATASET_NAME)]
    page.open_report(workspace)
    page.press_keys(Keys.RIGHT, Keys.ENTER, "a", "j", "x", "j", "x", "u", "j", "x", Keys.ESCAPE)
    page.open_report(workspace)
    assert page.get_texts("#gallery .badge") == ["to accept", "to exclude", "ok", "to exclude"]

    download_path = page.download_decisions("scans.csv")
    with download_path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file, delimiter=";"))
    header = [*MANIFEST_ROWS[1], "decision"]
    cake_row = ["CAKE.ply", "50", "lunch", "60", "'@home", "", "excluded"]
    added_rows = [[f"'{FORMULA_ID}", *[""] * 5, "accepted"], [MARKUP_ID, *[""] * 5, "excluded"]]
    title_row, dome_row, last_row = MANIFEST_ROWS[0], MANIFEST_ROWS[2], MANIFEST_ROWS[7]
    assert rows == [title_row, header, dome_row, [], cake_row, cake_row, header, last_row, *added_rows]

    download_path.replace(workspace / "scans/scans.csv")
    records = {item.record.id: item.record for item in process_workspace(workspace, until="render")}
    expected_statuses = {FORMULA_ID: "accepted", MARKUP_ID: "excluded", DOME_ID: "ok", "cake": "excluded"}
    assert {item_id: record.status for item_id, record in records.items()} == expected_statuses
    for original in original_records:
        assert (records[original.id].columns, records[original.id].mass_g) == (original.columns, original.mass_g)
    page.open_report(workspace)
    assert not page.is_displayed("pending")

    page.click_element("#gallery .card", "cake")
    page.press_keys("u", Keys.ESCAPE)
    assert page.download_decisions("scans.csv").read_text(encoding="utf-8").count("excluded") == 1


def test_download_has_another_name_without_a_manifest_copy(page, workspace):
    (workspace / DATASET_NAME / "report/scans.json").unlink()
    foodscan.make_report(workspace / DATASET_NAME, progress=False)
    page.open_report(workspace)
    page.press_keys(Keys.RIGHT, Keys.ENTER, "a", Keys.ESCAPE)
    assert page.download_decisions("decisions.csv").read_bytes() == b"id,decision\r\n'=1+1,accepted\r\n"


def test_each_scan_directory_has_its_own_download(page, workspace):
    (workspace / "week2").mkdir()
    (workspace / "week2/soup.obj").touch()
    (workspace / "week2/scans.csv").write_text("id,category\nsoup,broth\n")
    foodscan.process(workspace / "week2", workspace / DATASET_NAME, until="ingest", workers=1, progress=False)
    page.open_report(workspace)
    for item_id in ("cake", "soup"):
        page.click_element("#gallery .card", item_id)
        page.press_keys("x", Keys.ESCAPE)

    assert page.get_texts("#download button") == ["Download scans.csv for scans", "Download scans.csv for week2"]
    download_path = page.download_decisions("scans.csv", "week2")
    assert download_path.read_bytes() == b"id,category,decision\r\nsoup,broth,excluded\r\n"
    download_path.unlink()
    text = page.download_decisions("scans.csv", "for scans").read_text(encoding="utf-8-sig")
    assert text.startswith("Week 3") and "soup" not in text and text.count("excluded") == 2


def test_page_omits_the_scan_directory(processed_workspace):
    dataset_directory = processed_workspace / DATASET_NAME
    scan_directory = foodscan.Dataset(dataset_directory)["cake"].record.origin.directory
    assert scan_directory
    assert scan_directory not in (dataset_directory / "report.html").read_text(encoding="utf-8")


def test_unmeasured_scan_is_displayed_but_cannot_be_accepted(page, tmp_path):
    save_mesh(make_cake_on_plate(), tmp_path / "scans/cake.ply")
    process_workspace(tmp_path, until="centre")
    page.open_report(tmp_path)
    page.press_keys(Keys.RIGHT, Keys.ENTER)
    assert "not measured yet" in page.get_texts("#item-status")[0]
    assert page.get_texts("#modes button") == ["Scan1"]
    assert page.get_texts("#decisions button") == ["ExcludeX", "UndecidedU"]
    assert len(page.read_canvas_colours()) > 1000


def test_empty_dataset_displays_placeholders(page, tmp_path):
    with DatasetWriter(tmp_path / DATASET_NAME).open_dataset({}):
        pass
    foodscan.make_report(tmp_path / DATASET_NAME)
    page.open_report(tmp_path)
    assert page.get_texts("h1, #summary") == [DATASET_NAME, "No dishes or foods yet."]
    assert len(page.get_texts("main .placeholder")) == 6
