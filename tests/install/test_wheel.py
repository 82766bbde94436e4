import os
import shutil
import subprocess
import sys

import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder

from support.assertions import ROOT

WHEEL_PATH_BY_SOURCE = {"src/foodscan": "", "blender": "bundled/blender", "pipelines": "bundled/pipelines"}


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """The package, unpacked from a wheel that was built from the sdist."""
    directory = tmp_path_factory.mktemp("wheel")
    (sdist,) = SdistBuilder(str(ROOT)).build(directory=str(directory))
    subprocess.run(["tar", "-xf", sdist, "-C", directory], check=True)
    (wheel,) = WheelBuilder(sdist.removesuffix(".tar.gz")).build(directory=str(directory), versions=["standard"])
    shutil.unpack_archive(wheel, directory / "site-packages", "zip")
    return directory / "site-packages" / "foodscan"


def list_files(directory):
    paths = (path.relative_to(directory) for path in directory.rglob("[!.]*") if path.is_file())
    return {path for path in paths if "__pycache__" not in path.parts}


def test_wheel_contains_every_package_file(package):
    expected = {target / path for source, target in WHEEL_PATH_BY_SOURCE.items() for path in list_files(ROOT / source)}
    assert list_files(package) == expected


def test_installed_package_locates_bundled_files(package):
    script = (
        "from foodscan.pipeline import health, options; from foodscan.paths import get_bundled_directory;"
        "options.resolve_options(None, 'point2volume', None);"
        "print(get_bundled_directory('blender'), get_bundled_directory('pipelines'),"
        "health.system_packages()['libGL.so.1'], sep='\\n')"
    )
    environment = os.environ | {"PYTHONPATH": str(package.parent)}
    output_lines = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).splitlines()
    assert output_lines == [str(package / "bundled/blender"), str(package / "bundled/pipelines"), "libgl1"]
