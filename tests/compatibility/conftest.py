"""Files in format version 1, as commit f9057ea wrote them. Never regenerate the archive with later code.

The archive holds a dataset of analytic solids with one item of each status, a calibration from a 71 mm cube, and a run
of each network after one epoch. In the runs, each tensor of over 2,000 values repeats its first 251, so that the
ResNets compress.
"""

import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def version_1_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("version_1")
    shutil.unpack_archive(Path(__file__).with_name("format_version_1.tar.xz"), directory)
    return directory
