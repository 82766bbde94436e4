"""Atomic writes, directory locks and the check for an empty output directory."""

import pytest

from foodscan.errors import UsageError
from foodscan.io.files import check_directory_is_empty, lock_directory, write_atomically


def test_failed_atomic_write_leaves_the_original_file(tmp_path):
    path = tmp_path / "item.json"
    path.write_text("original")

    def write_and_fail():
        with write_atomically(path) as partial_path:
            partial_path.write_text("trunc")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_and_fail()
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "original"


def test_directory_lock_is_exclusive_until_released(tmp_path):
    with lock_directory(tmp_path), pytest.raises(UsageError, match="Another foodscan run"), lock_directory(tmp_path):
        pass
    with lock_directory(tmp_path):
        check_directory_is_empty(tmp_path)


def test_only_unexpected_entries_make_a_directory_non_empty(tmp_path):
    (tmp_path / ".DS_Store").touch()
    (tmp_path / "items.csv").touch()

    check_directory_is_empty(tmp_path / "missing")
    check_directory_is_empty(tmp_path, ignored_names=["items.csv"])
    with pytest.raises(UsageError, match=r"contains items\.csv\) and is not a dataset"):
        check_directory_is_empty(tmp_path, expected_content="a dataset")
    with pytest.raises(UsageError, match=r"contains \.DS_Store"):
        check_directory_is_empty(tmp_path, ignored_names=["items.csv"], include_hidden=True)
    with pytest.raises(UsageError, match="is a file"):
        check_directory_is_empty(tmp_path / "items.csv")
