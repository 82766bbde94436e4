"""Parsing of scans.csv, as users type it and spreadsheets save it."""

import csv

import pytest

from foodscan.dataset.records import Origin, Record
from foodscan.dataset.writer import encode_items_csv
from foodscan.errors import UsageError
from foodscan.ingest.manifest import ManifestRow, read_manifest


def parse_manifest_text(directory, text):
    (directory / "scans.csv").write_bytes(text.encode())
    return read_manifest(directory / "scans.csv")


@pytest.mark.parametrize(
    "text",
    [
        "id,plate,split,up,mass_g,Cook\ncrème,bowl,val,-y,212.5,night shift\n",
        "\ufeffID;Plate;Split;Up;Mass (g);Cook\r\nCrème;bowl;Validation;-Y;212,5;night shift\r\n;;;;;\r\n",
        "Scans, week 3\n\nid\tplate\tsplit\tup\tmass_g\tCook\n\n crème \tbowl\tval\t−y\t212.50\tnight shift",
        'sep=,\n"id","plate","split","up","mass_g","Cook",\n"cre\u0300me","bowl","val","\'-y","212,5","night shift",\n',
    ],
)
def test_spreadsheet_dialects_give_same_row(tmp_path, text):
    expected_row = ManifestRow(plate="bowl", split="val", up="-y", mass_g=212.5, columns={"Cook": "night shift"})
    assert parse_manifest_text(tmp_path, text) == ({"crème": expected_row}, [])


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("name,plate\na,b\n", "no column named id"),
        ('id,mass_g\na,"1,250"\n', "line 2.*ambiguous"),
        ("id,mass_g\na,212,5\n", "line 2 has more cells"),
        ('id,category\na,"rice\nb,soup\n', "line 2 has an unterminated quote"),
        ("id,mass_g\na,0.2 kg\n", "line 2: mass_g is “0.2 kg”"),
        ("id,units\na,feet\n", "line 2: Invalid value 'feet' for units"),
        ("id,plate\na,bowl\nA,tray\n", "line 3 conflicts with an earlier row"),
    ],
)
def test_invalid_manifest_is_rejected_with_line_number(tmp_path, text, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        parse_manifest_text(tmp_path, text)


def test_misspelt_column_is_reported(tmp_path):
    _, warnings = parse_manifest_text(tmp_path, "id,catagory\na,soup\n")
    assert "Did you mean category?" in warnings[0]


def test_unit_suffixes_and_compatibility_characters_are_normalised(tmp_path):
    text = "id,kind,category,mass_g,reference_volume_cm3\na,\uff44ish,fried\xa0rice,1 212 g,250 cm³\n"
    expected_row = ManifestRow(kind="dish", category="fried rice", mass_g=1212, reference_volume_cm3=250)
    assert parse_manifest_text(tmp_path, text) == ({"a": expected_row}, [])


def test_formula_like_cells_are_escaped_in_items_csv_and_round_trip(tmp_path):
    record = Record(id="=1+1", kind="dish", origin=Origin(kind="scan"), category="@rice", columns={"+cook": "-2+3"})
    text = encode_items_csv([record]).decode()
    assert not [cell for cells in csv.reader(text.splitlines()) for cell in cells if cell.startswith(tuple("=+-@"))]
    rows, _ = parse_manifest_text(tmp_path, text)
    assert (rows["=1+1"].category, rows["=1+1"].columns["+cook"]) == ("@rice", "-2+3")


@pytest.mark.parametrize(
    ("heading", "expected_suggestions"),
    [
        *((heading, ["group"]) for heading in ("group_id", "GroupID", "Meal group", "groups")),
        ("Plate no.", ["plate"]),
        ("Weight (g)", ["mass_g"]),
        ("food_category", ["category"]),
        *((heading, []) for heading in ("cook", "date", "scan_id", "category_id,category")),
    ],
)
def test_column_resembling_a_missing_builtin_one_gets_a_suggestion(tmp_path, heading, expected_suggestions):
    (tmp_path / "scans.csv").write_text(f"id,{heading}\nlunch\n")
    _, warnings = read_manifest(tmp_path / "scans.csv")
    assert [warning.partition("Did you mean ")[2].rstrip("?") for warning in warnings] == expected_suggestions


def test_row_with_values_but_no_id_gets_a_warning(tmp_path):
    (tmp_path / "scans.csv").write_text("id,split,comment\n,,Monday\nlunch,train\n,test\n")
    rows, (warning,) = read_manifest(tmp_path / "scans.csv")
    assert list(rows) == ["lunch"]
    assert "line 4 has values but no id" in warning
