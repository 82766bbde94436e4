"""Every Python snippet in the manual runs, in page order, against small files under the names that it uses."""

import re
import shutil

import pytest

import foodscan
from support import analytic_meshes
from support.assertions import ROOT

SNIPPET_PATTERN = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in path.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_python_snippets_run(page, version_1_directory, tmp_path, monkeypatch):
    source = "\n".join(SNIPPET_PATTERN.findall(page.read_text()))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").symlink_to(version_1_directory / "runs")
    for name in ("dataset", "foods", "meals"):
        if not re.search(rf'(process\("scans", |simulate_\w+\()"{name}"', source):
            shutil.copytree(version_1_directory / "dataset", name)
    analytic_meshes.save_mesh(analytic_meshes.make_ball_on_table(), tmp_path / "scans/foods/ball.ply")
    namespace = {"foodscan": foodscan}

    # One simulated dish exercises the same API as a hundred.
    exec(compile(re.sub(r"dishes=\d+", "dishes=1", source), page.name, "exec"), namespace)

    assert namespace.keys() > {"foodscan", "__builtins__"}
