"""Name matching, densities and nutrients. The small tables here are synthetic, in the layouts of USDA's downloads."""

import csv
import re
import shutil
from itertools import starmap

import pytest

from foodscan.dataset.records import Header, Origin, Record
from foodscan.errors import UsageError
from foodscan.estimate.nutrition import Pantry, usda
from foodscan.estimate.nutrition.built_in import load_built_in_foods
from foodscan.estimate.nutrition.density import derive_density, parse_measure_volume
from foodscan.estimate.nutrition.records import HouseholdMeasure, TableEntry
from foodscan.io.files import write_model
from foodscan.simulate.portions import FOOD_GENERATORS

CUP_CM3, CUBIC_INCH_CM3 = 236.588, 16.387
DOWNLOAD_FILES = {
    "food.csv": """fdc_id,data_type,description
200001,sr_legacy_food,"Rice, white, long-grain, regular, enriched, cooked"
200002,sr_legacy_food,"Rice bran, crude"
200003,survey_fndds_food,"Apple, raw"
200004,survey_fndds_food,"Apple, baked"
200005,survey_fndds_food,"Millet, cooked"
200006,foundation_food,"Cheese, feta"
200007,sub_sample_food,Feta
200008,sr_legacy_food,"Fish, haddock, cooked, dry heat"
""",
    "sr_legacy_food.csv": "fdc_id,NDB_number\n200001,20045\n",
    "survey_fndds_food.csv": "fdc_id,food_code\n200005,56204000\n",
    "food_nutrient.csv": """id,fdc_id,nutrient_id,amount
1,200001,1008,120
2,200001,1062,502
3,200005,208,110
4,200005,203,3
5,200006,2047,270
6,200006,2048,260
7,200006,1005,-0.4
8,200008,1008,90
""",
    "measure_unit.csv": "id,name\n1000,cup\n9999,undetermined\n",
    "food_portion.csv": """id,fdc_id,seq_num,amount,measure_unit_id,portion_description,modifier,gram_weight
1,200001,1,0.5,9999,,cup,80
2,200003,1,,9999,1 cup,10205,125
3,200005,1,,9999,"1 cup, dry, yields",10074,370
4,200005,2,,9999,"1 cup, cooked",10043,170
5,200006,1,2.0,1000,,crumbled,300
6,200008,1,1,9999,,fillet,150
""",
}


@pytest.fixture
def download_directory(tmp_path):
    directory = tmp_path / "FoodData_Central_csv"
    directory.mkdir()
    for file_name, text in DOWNLOAD_FILES.items():
        (directory / file_name).write_text(text)
    return directory


@pytest.fixture(scope="module")
def standard_reference(shared_directory):
    return Pantry.open(shared_directory / "real/tables")


def write_weighed_dataset(directory, *rows):
    """Write a dataset with an item of 200 cm³ for each (category, status, mass_g) in `rows`."""
    write_model(directory / "dataset.json", Header(foodscan_version="0", pipeline={}))
    for index, (category, status, mass_g) in enumerate(rows):
        fields = {"category": category, "status": status, "mass_g": mass_g, "food_volume_cm3": 200}
        record = Record(id=str(index), kind="dish", origin=Origin(kind="scan"), **fields)
        write_model(directory / f"items/{index}/item.json", record)
    return directory


def parse_volume_cm3(measure):
    volume = parse_measure_volume(measure)
    return volume.volume_cm3 if volume else 0


def test_built_in_rice_needs_no_table():
    portion = Pantry.open().find("Rice").portion(CUP_CM3)
    amounts = portion.mass_g, portion.energy_kcal, portion.protein_g, portion.fat_g, portion.carbohydrate_g
    assert amounts == pytest.approx((158, 205.4, 4.25, 0.442, 44.5), rel=0.002)
    assert "20045" in portion.source


def test_every_simulated_food_is_built_in():
    for name in [*FOOD_GENERATORS, "soup", "sauce", "pancake", "olives"]:
        assert Pantry.open().find(name).portion(100).energy_kcal > 0


def test_built_in_table_is_from_sr_legacy():
    hummus = Pantry.open().find("hummus").entry
    assert hummus.nutrients_per_100_g["energy_kcal"] == 237
    assert "SR Legacy (April 2018), NDB 16158" in hummus.source


def test_built_in_rows_are_self_consistent():
    for built_in in load_built_in_foods():
        energy_kcal, protein_g, fat_g, carbohydrate_g = built_in.entry.nutrients_per_100_g.values()
        # USDA's food-specific energy factors are below the general ones where much of the carbohydrate is fibre.
        assert energy_kcal == pytest.approx(4 * protein_g + 9 * fat_g + 4 * carbohydrate_g, rel=0.15, abs=8)
        if match := re.search(r"\(([\d.]+) cm³\) weighs ([\d.]+) g", built_in.density.source):
            edible_fraction = 0.64 if "36 %" in built_in.density.source else 1
            assert built_in.density.g_cm3 == pytest.approx(
                edible_fraction * float(match[2]) / float(match[1]), rel=0.005
            )


def test_built_in_rows_from_sr26_match_that_release(standard_reference):
    entries_by_id = {entry.usda_ids[0]: entry for entry in standard_reference.table}
    entries = [built_in.entry for built_in in load_built_in_foods() if "SR26" in built_in.entry.source]
    assert 0 < len(entries) <= 3
    for entry in entries:
        assert entry.nutrients_per_100_g == entries_by_id[entry.usda_ids[0]].nutrients_per_100_g


def create_pantry(*foods):
    """Return a pantry with an entry for each (description, energy_kcal, masses_g_by_measure)."""
    entries = [
        TableEntry(
            description, "", {"energy_kcal": energy_kcal}, (index,), tuple(starmap(HouseholdMeasure, masses_g.items()))
        )
        for index, (description, energy_kcal, masses_g) in enumerate(foods)
    ]
    return Pantry(entries, {})


@pytest.mark.parametrize(
    ("name", "expected_kcal"),
    [("buckwheat", 92), ("Buckwheat", 92), ("dry buckwheat", 343), ("oats", 71), ("raw oats", 389), ("barley", 122)],
)
def test_grain_is_cooked_unless_name_says_dry(name, expected_kcal):
    pantry = create_pantry(
        ("Buckwheat", 343, {}),
        ("Buckwheat groats, roasted, dry", 346, {}),
        ("Buckwheat groats, roasted, cooked", 92, {}),
        ("Oats", 389, {}),
        ("Barley", 122, {}),
        ("Sorghum grain", 329, {}),
    )
    assert pantry.find(name).entry.nutrients_per_100_g["energy_kcal"] == expected_kcal
    with pytest.raises(UsageError, match="“dry sorghum”"):
        pantry.find("sorghum")


@pytest.mark.parametrize("name", ["broccoli", "asparagus"])
@pytest.mark.parametrize("plain_form", ["fresh, cooked, no added fat", "cooked, from fresh, fat not added in cooking"])
def test_vegetable_has_no_added_fat(name, plain_form):
    forms = "raw", "NS as to form, cooked", "fresh, cooked with oil", "frozen, cooked, no added fat", plain_form
    pantry = create_pantry(*((f"{name}, {form}", 40, {}) for form in forms))
    assert pantry.find(name).entry.description == f"{name}, {plain_form}"
    assert pantry.find(f"{name} with oil").entry.description.endswith("with oil")


def test_bare_cup_of_large_fruit_is_cut():
    pantry = create_pantry(
        ("Pear, raw", 59, {"1 fruit": 180, "1 cup": 125}),
        ("Mango, raw", 60, {"1 fruit": 210, "1 cup": 165}),
        ("Blackberries, raw", 43, {"1 berry": 8, "1 cup": 150}),
    )
    pear, sliced_pear, mango, berries = (
        pantry.find(name).density for name in ("pear", "sliced pear", "mango", "blackberries")
    )
    assert 0.85 < pear.g_cm3 < 1.05
    assert (sliced_pear.g_cm3, berries.g_cm3) == pytest.approx((125 / CUP_CM3, 150 / CUP_CM3), rel=1e-4)
    assert "uncut piece is denser" in mango.source
    assert "uncut" not in berries.source


@pytest.mark.parametrize(("delimiter", "decimal_mark"), [(",", "."), (";", ","), (";", "."), ("\t", ",")])
def test_download_saved_by_spreadsheet_gives_same_entries(download_directory, delimiter, decimal_mark):
    expected_entries = Pantry.open(download_directory).table
    for file_name, text in DOWNLOAD_FILES.items():
        header, *rows = csv.reader(text.splitlines())
        rows = [
            [
                str(float(cell)).replace(".", decimal_mark) if re.fullmatch(r"[-\d.]+", cell) else cell or "NaN"
                for cell in row
            ]
            for row in rows
        ]
        with (download_directory / file_name).open("w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file, delimiter=delimiter).writerows(
                [["Title"], map(str.upper, header), [""] * len(header), *rows]
            )
    assert Pantry.open(nutrients=str(download_directory)).table == expected_entries


@pytest.mark.parametrize("missing_value", ["NaN", "NA", "#N/A", ""])
def test_missing_amount_is_unknown(download_directory, missing_value):
    (download_directory / "food_nutrient.csv").write_text(f"fdc_id,nutrient_id,amount\n200005,208,{missing_value}\n")
    portion = Pantry.open(download_directory).find("millet").portion(100)
    assert portion.mass_g > 0
    assert portion.energy_kcal is None


@pytest.mark.parametrize("row", ["200005,208,inf", "200005,203,2690", "2E+05,208,110", "200005,203,2,69"])
def test_invalid_cell_is_reported_with_its_line(download_directory, row):
    (download_directory / "food_nutrient.csv").write_text(f"fdc_id,nutrient_id,amount\n{row}\n")
    with pytest.raises(UsageError, match=r"food_nutrient\.csv, line 2"):
        Pantry.open(download_directory)


@pytest.mark.parametrize(
    ("masses_g_by_measure", "expected_g_cm3"),
    [
        ({"1 cup, sliced": 109, '1 medium (3" dia)': 182}, 182 / 231.67),
        ({"1 cup, diced": 132, "1 cubic inch": 17}, 17 / CUBIC_INCH_CM3),
        ({"1 cup, pureed": 232, "1 cup, whole": 144, '1 small (1" dia)': 7}, 144 / CUP_CM3),
        ({"1 tbsp": 12, "1 serving 1/2 cup": 90}, 180 / CUP_CM3),
        ({"0.5 cup (4 fl oz)": 66}, 132 / CUP_CM3),
        ({"1 can (12 fl oz)": 368}, 368 / 1.5 / CUP_CM3),
        ({'1 slice (4" x 2-1/2" x 1/2")': 20}, 4 / CUBIC_INCH_CM3),
        ({'2 link (4" long x 1" dia)': 100}, 50 / 3.1416 / CUBIC_INCH_CM3),
        ({'1 pancake (4" dia)': 38, '1 large (3-1/2" to 4" dia)': 32, "1 cupcake": 40, "3 oz": 85}, None),
        ({"1 cup, in shell, edible yield": 28, "1 fl oz (with ice)": 23, "1 packet (6 fl oz)": 28}, None),
    ],
)
def test_density_uses_measure_closest_to_served_form(masses_g_by_measure, expected_g_cm3):
    measures = tuple(HouseholdMeasure(text, mass_g) for text, mass_g in masses_g_by_measure.items())
    density = derive_density(TableEntry("", "", {}, measures=measures))
    assert density.g_cm3 == (expected_g_cm3 and pytest.approx(expected_g_cm3, rel=0.001))


@pytest.mark.parametrize(
    ("name", "expected_id"),
    [
        ("rice", 20045),
        ("Apples", 9003),
        ("rice bran", 20060),
        ("buckwheat", 20010),
        ("oats", 8121),
        ("barley", 20006),
        ("asparagus", 11012),
        ("raw carrot", 11124),
        ("feta", 1019),
        ("orange juice", 9206),
        ("9252", 9252),
        ("NDB 09252", 9252),
        ("rice,white,glutinous,raw", 20054),
        ("Spinach, cooked, boiled, drained, with salt", 11854),
    ],
)
def test_name_resolves_to_expected_entry(standard_reference, name, expected_id):
    assert standard_reference.find(name).entry.usda_ids == (expected_id,)


@pytest.mark.parametrize("name", ["cod", "pork", "turkey", "cream", "crackers", "meatballs", "fruit", "mixed", "1", ""])
def test_unknown_or_ambiguous_name_is_rejected(standard_reference, name):
    with pytest.raises(UsageError, match="unknown or ambiguous"):
        standard_reference.find(name)


def test_lookup_error_suggests_similar_foods(standard_reference):
    with pytest.raises(UsageError, match="15016  COD,ATLANTIC,CKD"):
        standard_reference.find("cod")
    with pytest.raises(UsageError, match=r"(?s)`nutrients=`.*broccoli"):
        Pantry.open().find("brocoli")


def test_standard_reference_opens_from_weight_file_or_abbrev_file_alone(shared_directory, tmp_path):
    shutil.copy(shared_directory / "real/tables/usda_sr_ABBREV.txt", tmp_path / "Abbrev.TXT")
    for table_path in (shared_directory / "real/tables/usda_sr_WEIGHT.txt", tmp_path):
        assert Pantry.open(table_path).find("honey").portion(CUP_CM3).mass_g == pytest.approx(339, rel=1e-4)


@pytest.mark.parametrize("relative_path", ["", "..", "food_portion.csv", "zip"])
def test_food_data_central_opens_from_directory_file_or_zip(download_directory, relative_path):
    table_path = download_directory / relative_path
    if relative_path == "zip":
        shutil.make_archive(download_directory, "zip", download_directory.parent, download_directory.name)
        table_path = download_directory.with_suffix(".zip")

    pantry = Pantry.open(table_path)

    rice, millet, feta = (pantry.find(name).portion(CUP_CM3) for name in ("rice", "56204000", "feta"))
    assert (rice.mass_g, rice.energy_kcal) == pytest.approx((160, 192), rel=1e-4)
    assert rice.fat_g is None
    assert (millet.mass_g, millet.energy_kcal, millet.protein_g) == pytest.approx((170, 187, 5.1), rel=1e-4)
    assert (feta.mass_g, feta.energy_kcal, feta.carbohydrate_g) == pytest.approx((150, 390, 0), rel=1e-4)
    assert "uncut piece is denser" in feta.density_source


def test_density_without_suitable_measure_is_built_in_or_unknown(download_directory):
    pantry = Pantry.open(download_directory)
    apple, haddock, olives = (pantry.find(name).portion(100) for name in ("apple", "haddock", "olives"))
    # The table's cup of apple is cut, so it does not apply to an uncut apple.
    assert (apple.entry, apple.mass_g) == ("Apple, raw", pytest.approx(78.6, abs=0.1))
    assert (haddock.mass_g, haddock.energy_kcal) == (None, None)
    assert "no volume measure" in haddock.density_source
    assert "built-in" in olives.source


@pytest.mark.parametrize(
    ("corrupt_download", "expected_message"),
    [
        (lambda directory: (directory / "food.csv").unlink(), "contains no USDA nutrient table"),
        (lambda directory: (directory / "food_nutrient.csv").unlink(), "complete download"),
        (lambda directory: (directory / "food.csv").write_text("id,name\n1,rice\n"), "no column fdc_id"),
        (lambda directory: (directory / "food.csv").write_text(DOWNLOAD_FILES["food.csv"] + "2000"), "truncated"),
        (lambda directory: (directory / "food_nutrient.csv").write_text(" " * 2000), "branded foods"),
        (lambda directory: shutil.copytree(directory, directory / "older"), "several tables"),
    ],
)
def test_invalid_download_is_rejected(download_directory, monkeypatch, corrupt_download, expected_message):
    monkeypatch.setattr(usda, "MAX_FILE_BYTES", 1000)
    corrupt_download(download_directory)
    with pytest.raises(UsageError, match=expected_message):
        Pantry.open(download_directory)


def test_measured_density_overrides_table(tmp_path):
    doughnut_rows = [("Doughnuts", "ok", 60), ("donut", "accepted", 80), ("doughnut", "review", 20)]
    other_rows = [("doughnut", "ok", 700), ("肉じゃが", "ok", 180), ("soup", "ok", 0.2)]
    pantry = Pantry.open(None, write_weighed_dataset(tmp_path, *doughnut_rows, *other_rows))
    donut, stew = (pantry.find(name).portion(100) for name in ("donut", "肉じゃが"))
    assert (donut.mass_g, stew.mass_g, stew.energy_kcal) == pytest.approx((35, 90, None))
    assert donut.energy_kcal > 100
    assert re.search("median of 2 weighed scans.*excluding 1", donut.density_source)
    assert "1 cup" in pantry.find("rice").density.source
    with pytest.raises(UsageError, match="in grams"):
        pantry.find("soup")


def test_dataset_without_masses_is_rejected(tmp_path):
    with pytest.raises(UsageError, match="mass_g"):
        Pantry.open(None, write_weighed_dataset(tmp_path, ("rice", "ok", None)))
