"""The manifest format, `verify ARCHIVE`, and the use of manifests by `decompress`."""

import hashlib
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from imgcompress.batch import archive_update, manifest_writer
from imgcompress.batch.manifest import FileEntry, StorageType, parse_manifest, read_manifest
from imgcompress.exceptions import InputError
from imgcompress.pipeline import decode
from tests.batch.helpers import (
    ARCHIVE_ARGUMENTS,
    MANIFEST_NAME,
    PROCESS_TIMEOUT_SECONDS,
    RESTORE_ARGUMENTS,
    check_archive,
    flip_middle_bit,
    get_file_mode,
    linux_only,
    run_with_skip_existing,
    start_cli_process,
    write_image,
)

pytestmark = pytest.mark.usefixtures("thread_workers")

MANIFEST_PATH = Path("archive/family", MANIFEST_NAME)
ORIGINAL_NAMES = {"a.png", "b.png", "clip.mov", "sub/notes.txt"}


@pytest.fixture
def archive(run_cli, small_photo):
    """The directory archive/family/, created from family/ with the files `ORIGINAL_NAMES`."""
    write_image("family/a.png", small_photo[:16, :16])
    write_image("family/b.png", small_photo[16:32, :16])
    Path("family/clip.mov").write_bytes(bytes(range(256)))
    os.makedirs("family/sub/empty")
    Path("family/sub/notes.txt").write_text("notes")
    assert run_cli(ARCHIVE_ARGUMENTS).exit_code == 0


def read_records(path=MANIFEST_PATH):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def edit_record(name, /, **fields):
    """Change the record of `name`, and write a valid checksum as docs/manifest.md specifies."""
    records = [record | fields if record.get("name") == name else record for record in read_records()[:-1]]
    body = "".join(json.dumps(record) + "\n" for record in records)
    checksum_record = {"type": "checksum", "sha256": hashlib.sha256(body.encode()).hexdigest()}
    MANIFEST_PATH.write_bytes(f"{body}{json.dumps(checksum_record)}\n".encode())


def swap_results():
    os.rename("archive/family/a.png.lrk", "swapped")
    os.rename("archive/family/b.png.lrk", "archive/family/a.png.lrk")
    os.rename("swapped", "archive/family/b.png.lrk")


def test_manifest_records_original_and_stored_file(archive):
    records = {record.get("name"): record for record in read_records()}

    assert records["sub"] == {"type": "directory", "name": "sub"}
    for name, stored_name, storage_type in [("a.png", "a.png.lrk", "lrk"), ("clip.mov", "clip.mov", "copy")]:
        original_path = Path("family", name)
        stored_path = Path("archive/family", stored_name)
        expected_fields = {
            "type": storage_type,
            "size": original_path.stat().st_size,
            "mtime_ns": original_path.stat().st_mtime_ns,
            "mode": get_file_mode(original_path),
            "sha256": hashlib.sha256(original_path.read_bytes()).hexdigest(),
            "stored_name": stored_name,
            "stored_size": stored_path.stat().st_size,
            "stored_sha256": hashlib.sha256(stored_path.read_bytes()).hexdigest(),
        }
        assert expected_fields.items() <= records[name].items()


def test_intact_archive_is_verified_without_originals_or_decoding(run_cli, archive, monkeypatch):
    shutil.rmtree("family")
    monkeypatch.setattr(decode, "LrkFile", Mock(side_effect=AssertionError))

    result = run_cli("verify archive --csv report.csv")

    assert result.exit_code == 0
    assert "4 intact files" in result.stdout
    assert check_archive(run_cli, "archive/family/sub") == {}


@pytest.mark.parametrize(
    ("damage_archive", "expected_verdicts", "lost_names"),
    [
        (lambda: os.remove("archive/family/a.png.lrk"), {"a.png.lrk": "missing"}, {"a.png"}),
        (lambda: flip_middle_bit("archive/family/clip.mov"), {"clip.mov": "damaged"}, {"clip.mov"}),
        (lambda: flip_middle_bit("archive/family/a.png.lrk"), {"a.png.lrk": "damaged"}, {"a.png"}),
        (lambda: os.truncate("archive/family/clip.mov", 9), {"clip.mov": "damaged"}, {"clip.mov"}),
        (swap_results, {"a.png.lrk": "damaged", "b.png.lrk": "damaged"}, {"a.png", "b.png"}),
        (lambda: shutil.rmtree("archive/family/sub"), {"sub": "missing"}, {"sub/notes.txt"}),
        (lambda: shutil.rmtree("archive/family/sub/empty"), {"sub/empty": "missing"}, set()),
        (lambda: flip_middle_bit(MANIFEST_PATH), {".": "damaged"}, set()),
        (
            lambda: os.remove(f"archive/family/sub/{MANIFEST_NAME}"),
            {f"sub/{MANIFEST_NAME}": "missing", "sub/notes.txt": "unlisted"},
            set(),
        ),
    ],
)
def test_damage_is_named_and_affects_no_other_file(
    run_cli, read_directory_tree, archive, damage_archive, expected_verdicts, lost_names
):
    damage_archive()

    assert check_archive(run_cli, "archive/family") == expected_verdicts
    assert run_cli("verify family archive").exit_code == 1
    assert run_cli(RESTORE_ARGUMENTS).exit_code == 1
    assert set(read_directory_tree("restored/family")) == ORIGINAL_NAMES - lost_names


def test_unlisted_file_is_reported_restored_and_listed_by_next_run(run_cli, archive):
    Path("archive/family/extra.txt").write_text("extra")

    assert check_archive(run_cli) == {"family/extra.txt": "unlisted"}
    assert "not listed in the manifest" in run_cli(RESTORE_ARGUMENTS).stdout
    assert Path("restored/family/extra.txt").read_text() == "extra"
    run_cli(ARCHIVE_ARGUMENTS, "--skip-existing")
    assert check_archive(run_cli) == {}


def test_unrelated_subdirectory_of_output_directory_is_not_modified(run_cli):
    os.makedirs("drive/unrelated")

    run_cli("compress small.png --copy-others -o drive")

    assert os.listdir("drive/unrelated") == []


def test_damaged_manifest_is_rebuilt_only_after_its_removal(run_cli, archive):
    expected_contents = MANIFEST_PATH.read_bytes()
    flip_middle_bit(MANIFEST_PATH)

    result = run_cli(ARCHIVE_ARGUMENTS, "--skip-existing", "--force")
    assert result.exit_code == 1
    assert "delete it to rebuild it" in result.stderr

    MANIFEST_PATH.unlink()
    assert set(run_with_skip_existing(run_cli, ARCHIVE_ARGUMENTS)) == {"skipped"}
    assert MANIFEST_PATH.read_bytes() == expected_contents


def test_every_truncation_and_bit_flip_of_manifest_is_detected(archive):
    data = MANIFEST_PATH.read_bytes()
    random_generator = np.random.default_rng(0)
    for offset in range(len(data)):
        flipped_data = bytearray(data)
        flipped_data[offset] ^= 1 << int(random_generator.integers(8))
        for damaged_data in (data[:offset], bytes(flipped_data)):
            with pytest.raises(InputError, match="is damaged"):
                parse_manifest(damaged_data)


@linux_only
def test_copy_without_hidden_files_times_or_modes_restores_all_attributes(run_cli, archive):
    os.chmod("family/clip.mov", 0o751)
    os.chmod("family/sub", 0o700)
    for path in Path("family").rglob("*"):
        os.utime(path, (10**9, 10**9))
    run_cli(ARCHIVE_ARGUMENTS, "--skip-existing")
    shutil.move("archive", "source")
    for path in sorted(Path("source").rglob("[!.]*")):
        copy_path = "archive" / path.relative_to("source")
        if path.is_dir():
            copy_path.mkdir(parents=True)
        else:
            shutil.copyfile(path, copy_path)

    assert check_archive(run_cli) == {}
    assert run_cli(RESTORE_ARGUMENTS).exit_code == 0

    for path in Path("family").rglob("*"):
        assert get_file_mode("restored" / path) == get_file_mode(path)
        assert os.path.getmtime("restored" / path) == 10**9


@linux_only
def test_arbitrary_names_round_trip(run_cli, read_directory_tree):
    names = [b"caf\xe9", b'a\n"\\\r\x1b[2J', "\u2028é😀".encode(), b"...", b" ", b"a:b", b"-", b".lrk", b"x.LRK.copy"]
    names += [b".imgcompress-manifest.lock", MANIFEST_NAME.upper().encode(), b".imgcompress-01234567-1-a-b.part"]
    for name in map(os.fsdecode, names):
        os.makedirs(f"family/directory{name}")
        Path("family", name).write_bytes(os.fsencode(name))

    assert run_cli(ARCHIVE_ARGUMENTS).exit_code == 0

    assert check_archive(run_cli) == {}
    assert run_cli("verify family archive").exit_code == 0
    assert run_cli(RESTORE_ARGUMENTS).exit_code == 0
    assert read_directory_tree("restored/family") == read_directory_tree("family")
    assert sorted(os.listdir("restored/family")) == sorted(os.listdir("family"))
    MANIFEST_PATH.read_bytes().decode("utf-8", errors="strict")


@pytest.mark.parametrize(
    "value", ["../../outside", "{directory}/outside", "sub/notes.txt", "..", "", "a\0", "\ud800", 7]
)
@pytest.mark.parametrize(("name", "key"), [("clip.mov", "name"), ("clip.mov", "stored_name"), ("sub", "name")])
def test_name_that_is_not_a_file_name_invalidates_manifest(run_cli, archive, working_directory, name, key, value):
    shutil.copy("family/clip.mov", "outside")
    edit_record(name, **{key: value.format(directory=working_directory) if isinstance(value, str) else value})
    expected_names = {*os.listdir(), "restored"}

    assert check_archive(run_cli) == {"family": "damaged"}
    assert run_cli(RESTORE_ARGUMENTS, "--force").exit_code == 1
    assert run_cli(ARCHIVE_ARGUMENTS, "--force").exit_code == 1

    assert set(os.listdir()) == expected_names
    assert os.listdir("restored") == ["family"]


@pytest.mark.parametrize(
    "fields",
    [
        {"mode": 0o4755},
        {"mtime_ns": 10**30},
        {"stored_size": "1"},
        {"sha256": "ab"},
        {"type": "link"},
        {"name": "a.png"},
        {"stored_name": "a.png.lrk"},
        {"stored_name": MANIFEST_NAME},
    ],
)
def test_invalid_field_invalidates_manifest(run_cli, archive, fields):
    edit_record("clip.mov", unknown_field=1)
    assert check_archive(run_cli) == {}

    edit_record("clip.mov", **fields)

    assert check_archive(run_cli) == {"family": "damaged"}


@linux_only
@pytest.mark.parametrize(("name", "lost_name"), [("clip.mov", "clip.mov"), ("sub", "sub/notes.txt")])
def test_link_in_archive_is_not_followed(run_cli, read_directory_tree, archive, name, lost_name):
    shutil.move(f"archive/family/{name}", "outside")
    os.symlink("../../outside", f"archive/family/{name}")

    assert list(check_archive(run_cli)) == [f"family/{name}"]
    assert run_cli("verify family archive").exit_code == 1
    assert run_cli(RESTORE_ARGUMENTS).exit_code == 1
    assert set(read_directory_tree("restored/family")) == ORIGINAL_NAMES - {lost_name}


@pytest.mark.parametrize(("path", "expected_exit_code"), [("nonexistent", 1), (".", 1), ("small.png", 2)])
def test_argument_that_is_not_an_archive_is_error(run_cli, path, expected_exit_code):
    result = run_cli(f"verify {path}")

    assert result.exit_code == expected_exit_code
    assert result.stderr.count("Error") == 1


@linux_only
def test_input_that_failed_is_missing_until_it_is_removed(run_cli, archive):
    os.makedirs("family/new")
    os.symlink("nonexistent", "family/new/dangling")
    run_cli(ARCHIVE_ARGUMENTS, "--skip-existing")
    assert check_archive(run_cli) == {"family/new/dangling": "missing"}

    shutil.rmtree("family/new")
    run_cli(ARCHIVE_ARGUMENTS, "--skip-existing")

    assert check_archive(run_cli) == {}


def test_failure_to_record_results_is_error_and_next_run_recovers(run_cli, archive, monkeypatch):
    Path("family/new.txt").write_text("new")
    with monkeypatch.context() as patch:
        patch.setattr(archive_update, "apply_manifest_changes", Mock(side_effect=InputError("no space")))
        assert run_cli(ARCHIVE_ARGUMENTS, "--skip-existing").exit_code == 1
    assert list(check_archive(run_cli)) == ["family/new.txt"]

    assert set(run_with_skip_existing(run_cli, ARCHIVE_ARGUMENTS)) == {"skipped"}

    assert check_archive(run_cli) == {}


def create_copy_change(directory, stored_name, name, contents, obsolete_names=()):
    digest = hashlib.sha256(contents).hexdigest()
    (directory / stored_name).write_bytes(contents)
    entry = FileEntry(
        storage_type=StorageType.COPY,
        name=name,
        size=len(contents),
        mtime_ns=0,
        mode=0o644,
        sha256=digest,
        stored_name=stored_name,
        stored_size=len(contents),
        stored_sha256=digest,
    )
    return manifest_writer.ManifestChange(directory, name, entry, None, obsolete_names)


def test_contended_updates_lose_no_entry(tmp_path):
    changes = [create_copy_change(tmp_path, str(index), str(index), b"a") for index in range(40)]

    with ThreadPoolExecutor(8) as executor:
        list(executor.map(lambda change: manifest_writer.apply_manifest_changes(tmp_path, [change]), changes))

    assert len(read_manifest(tmp_path).files) == len(changes)
    assert len(os.listdir(tmp_path)) == len(changes) + 1


@pytest.mark.parametrize("step", [1, -1])
def test_entry_describes_last_file_in_either_recording_order(tmp_path, step):
    changes = [create_copy_change(tmp_path, "a", "a", contents) for contents in (b"first", b"last")]

    for change in changes[::step]:
        manifest_writer.apply_manifest_changes(tmp_path, [change])

    assert read_manifest(tmp_path).files == {"a": changes[-1].entry}


def test_runs_that_supersede_each_other_retain_one_stored_file(tmp_path):
    changes = [create_copy_change(tmp_path, name, "a", b"a", obsolete_names=("x", "y")) for name in ("x", "y")]

    for change in changes:
        assert manifest_writer.apply_manifest_changes(tmp_path, [change]) == []

    assert sorted(os.listdir(tmp_path)) == [MANIFEST_NAME, "x"]


def test_concurrent_processes_produce_complete_archive(run_cli, read_directory_tree):
    expected_files = {}
    for source_name in ("first", "second"):
        for name in [f"{index % 5}/{prefix}{index}" for index in range(15) for prefix in (source_name, "shared")]:
            path = Path(source_name, "family", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(name)
            expected_files[name] = name.encode()

    processes = [
        start_cli_process("compress", f"{source_name}/family", "-o", "archive", "--copy-others", "-j", "1")
        for source_name in ("first", "second")
    ]

    for process in processes:
        _, stderr = process.communicate(timeout=PROCESS_TIMEOUT_SECONDS)
        assert process.returncode == 0, stderr
    assert check_archive(run_cli) == {}
    run_cli(RESTORE_ARGUMENTS)
    assert read_directory_tree("restored/family") == expected_files
