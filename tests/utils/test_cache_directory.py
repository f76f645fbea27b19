"""The selection of a cache directory that no other user can modify."""

import os
import stat
import sys
import tempfile

import pytest

from imgcompress.utils.cache_directory import create_cache_directory

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="requires POSIX permissions")


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch):
    """An existing home directory, a shared temporary directory, and a working directory, all in `tmp_path`."""
    (tmp_path / "home").mkdir(0o700)
    (tmp_path / "temporary").mkdir()
    (tmp_path / "temporary").chmod(0o1777)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.chdir(tmp_path)


def test_preferred_parent_gets_private_directory(tmp_path):
    directory = create_cache_directory("test", [tmp_path / "package"])

    assert directory.parent == tmp_path / "package"
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    assert create_cache_directory("test", [tmp_path / "package"]) == directory


def test_unwritable_installation_uses_home_directory(tmp_path):
    (tmp_path / "package").touch()  # Unlike a mode, a file also prevents root from creating a subdirectory.

    assert create_cache_directory("test", [tmp_path / "package"]).parent == tmp_path / "home" / ".cache"


@pytest.mark.parametrize("mode", [0o777, 0o775])
def test_ancestor_that_other_users_can_write_is_skipped(tmp_path, mode):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared").chmod(mode)

    assert create_cache_directory("test", [tmp_path / "shared" / "cache"]).parent == tmp_path / "home" / ".cache"


def test_missing_home_uses_temporary_directory(tmp_path):
    (tmp_path / "home").rmdir()

    assert create_cache_directory("test", []).parent == tmp_path / "temporary"
    assert os.listdir(tmp_path) == ["temporary"]


@pytest.mark.parametrize("defect", ["writable", "symbolic_link", "other_owner"])
def test_unsafe_existing_directory_is_not_used(tmp_path, defect):
    (tmp_path / "home").rmdir()
    directory = create_cache_directory("test", [])
    if defect == "writable":
        directory.chmod(0o1777)
    elif defect == "symbolic_link":
        directory.rmdir()
        directory.symlink_to(tmp_path)
    elif os.geteuid() == 0:
        os.chown(directory, 12345, -1)
    else:
        pytest.skip("changing the owner requires root")

    assert create_cache_directory("test", []) is None
