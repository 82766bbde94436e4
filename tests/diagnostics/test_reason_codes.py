"""The reason codes are unique, have valid templates, and match docs/reason-codes.md."""

import importlib
import pkgutil
import re
import string
from collections import Counter

import pytest

from foodscan import diagnostics
from foodscan.diagnostics import Diagnostic, ReasonCode, Severity
from support.assertions import ROOT

DOCUMENTED_EFFECTS = {Severity.INFO: "info", Severity.REVIEW: "review", Severity.FAILURE: "failed"}
TABLE_ROW_PATTERN = re.compile(r"^\| `(\w+)` \| `(\w+)` \| [^|]+ \| [^|]+ \|$", re.MULTILINE)


@pytest.fixture(scope="module")
def reason_codes() -> list[ReasonCode]:
    for module in pkgutil.iter_modules(diagnostics.__path__):
        importlib.import_module(f"{diagnostics.__name__}.{module.name}")
    # Other tests define codes of their own.
    subclasses = [subclass for subclass in ReasonCode.__subclasses__() if subclass.__module__.startswith("foodscan.")]
    # Unlike iteration, `__members__` includes aliases, which a repeated code within one class creates.
    return [code for subclass in subclasses for code in subclass.__members__.values()]


def test_codes_are_unique(reason_codes):
    assert [code.value for code, count in Counter(reason_codes).items() if count > 1] == []


def test_manual_lists_exactly_the_defined_codes_with_their_effects(reason_codes):
    documented = Counter(TABLE_ROW_PATTERN.findall((ROOT / "docs/reason-codes.md").read_text(encoding="utf-8")))
    defined = Counter((code.value, DOCUMENTED_EFFECTS[code.severity]) for code in reason_codes)

    assert list(defined - documented) == [], "Add these rows to docs/reason-codes.md."
    assert list(documented - defined) == [], "Remove these rows from docs/reason-codes.md."


def test_templates_have_named_fields_and_render_as_sentences(reason_codes):
    for code in reason_codes:
        field_names = [name for _, name, _, _ in string.Formatter().parse(code.template) if name is not None]
        assert all(name.isidentifier() for name in field_names), code
        # An integer is valid for every numeric format specification.
        message = str(Diagnostic(code, **dict.fromkeys(field_names, 1)))
        assert message == " ".join(message.split()), code
        assert not re.search("[{}]", message), code
        assert message.count("`") % 2 == 0, code
        # A template may end with a field that contains a complete sentence.
        assert code.template.endswith((".", "}")), code
