"""Pipeline files, overrides and splits."""

import json
import re
from collections import Counter

import pytest

from foodscan.dataset.records import Origin, Record
from foodscan.dataset.splits import SplitOptions, assign_splits
from foodscan.errors import UsageError
from foodscan.pipeline.options import PipelineOptions, list_option_keys, resolve_options
from foodscan.settings import parse_overrides
from support.assertions import ROOT


def make_records(count, **fields):
    return [Record(id=f"meal_{index}", kind="dish", origin=Origin(kind="scan"), **fields) for index in range(count)]


def test_default_pipeline_equals_default_options():
    assert resolve_options(None, "default", None) == PipelineOptions()


def test_paper_pipelines_have_published_sizes():
    hungry, point2volume = (resolve_options(None, name, None) for name in ("hungry-networks", "Point2Volume"))
    assert (hungry.render.views, hungry.render.width, hungry.geometry.dish) == (25, 224, "alone")
    assert (point2volume.render.views, point2volume.sample.partial_points) == (20, 2048)


def test_manual_documents_every_option_and_its_default():
    documented_defaults = {"seed": 0}
    for section in (ROOT / "docs/options.md").read_text().split("\n## ")[1:]:
        for name, default in re.findall(r"(?m)^\| `(\w+)` \| `(.+?)` \|", section):
            documented_defaults[f"{section.split()[0]}.{name}"] = json.loads(default)
    assert sorted(documented_defaults) == sorted(list_option_keys())
    assert resolve_options(None, None, documented_defaults) == PipelineOptions()


def test_override_values_are_toml_or_unquoted_strings():
    options = resolve_options(None, None, parse_overrides(["render.renderer=raycast", "render.fill = [0.5, 0.6]"]))
    assert (options.render.renderer, options.render.fill) == ("raycast", (0.5, 0.6))


@pytest.mark.parametrize(
    ("toml_text", "expected_message"),
    [
        ("[render]\nveiws = 3", "Did you mean render.views"),
        ("views = 3", "Did you mean render.views"),
        ("[render]\nviews = 0", "Invalid value 0 for render.views"),
        ("[render]\nelevation_deg = [60, 30]", r"\[30, 60\]"),
        ("[render\n", "not valid TOML"),
        ("[render]\nviews\xa0= 3", "not valid TOML.*no-break spaces"),
    ],
)
def test_invalid_pipeline_error_names_file_and_fix(tmp_path, toml_text, expected_message):
    (tmp_path / "custom.toml").write_text(toml_text)
    with pytest.raises(UsageError, match=rf"custom\.toml.*{expected_message}"):
        resolve_options(None, tmp_path / "custom.toml", None)


def test_pipeline_accepts_bom_crlf_and_upper_case(tmp_path):
    toml_text = '\ufeff[geometry]\r\ndish = "ALONE"\r\n[render]\r\nbackgrounds = "White"\r\n'
    (tmp_path / "custom.toml").write_bytes(toml_text.encode())
    options = resolve_options(None, tmp_path / "custom.toml", parse_overrides(["render.renderer=Raycast"]))
    assert (options.geometry.dish, options.render.backgrounds, options.render.renderer) == ("alone", "white", "raycast")


def test_splits_match_fractions_and_are_stable_under_new_items():
    initial_splits = assign_splits(make_records(100), SplitOptions(), seed=0)
    extended_splits = assign_splits(make_records(2000), SplitOptions(), seed=0)
    assert initial_splits.items() <= extended_splits.items()
    assert Counter(extended_splits.values()) == pytest.approx({"train": 1600, "val": 200, "test": 200}, abs=50)


def test_group_is_assigned_to_one_split():
    splits = assign_splits(make_records(50, group="lunch"), SplitOptions(), seed=0)
    assert len(set(splits.values())) == 1


@pytest.mark.parametrize("overrides", [{"split.holdout_plates": ["Bowl"]}, {"split.holdout_categories": ["soup"]}])
def test_held_out_meals_are_assigned_to_test(overrides):
    options = resolve_options(None, None, overrides)
    splits = assign_splits(make_records(20, plate="bowl", category="soup"), options.split, options.seed)
    assert set(splits.values()) == {"test"}
