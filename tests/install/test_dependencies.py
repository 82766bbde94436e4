import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PYPROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
CORE_REQUIREMENTS = set(PYPROJECT["project"]["dependencies"])
EXTRAS = {name: set(lines) for name, lines in PYPROJECT["project"]["optional-dependencies"].items()}
TRAINING_GROUP = set(PYPROJECT["dependency-groups"]["training"])
TRANSITIVE_MODULES = {"pydantic_core"}


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph(
        "foodscan", include_external_packages=True, exclude_type_checking_imports=True, cache_dir=None
    )


@pytest.fixture(scope="module")
def distributions_by_module():
    return packages_distributions()


def find_undeclared_imports(modules, requirements, distributions_by_module):
    declared_names = {Requirement(line).name for line in requirements}
    libraries = {name.partition(".")[0] for name in modules} - {
        "foodscan",
        *sys.stdlib_module_names,
        *TRANSITIVE_MODULES,
    }
    assert "numpy" in libraries
    return {
        name
        for name in libraries
        if declared_names.isdisjoint(map(canonicalize_name, distributions_by_module.get(name, [name])))
    }


def test_every_imported_library_is_a_dependency(graph, distributions_by_module):
    assert not find_undeclared_imports(
        graph.modules, CORE_REQUIREMENTS | EXTRAS["cluster"] | EXTRAS["train"], distributions_by_module
    )


def test_the_training_group_has_every_library_that_training_imports(graph, distributions_by_module):
    assert not find_undeclared_imports(
        graph.find_upstream_modules("foodscan.cli.train"), TRAINING_GROUP, distributions_by_module
    )


def test_training_group_requires_the_same_versions_as_the_project():
    assert EXTRAS["train"] <= TRAINING_GROUP <= EXTRAS["train"] | CORE_REQUIREMENTS
