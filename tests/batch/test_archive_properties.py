"""A seeded property test: after any sequence of operations, a passing `verify` implies a complete restoration."""

import os
import random
import shutil
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest

from tests.batch.helpers import ARCHIVE_ARGUMENTS, RESTORE_ARGUMENTS, flip_middle_bit, linux_only, read_pixels
from tests.helpers.image_files import encode_with_pillow

pytestmark = [linux_only, pytest.mark.usefixtures("thread_workers")]

NAMES = ("a.png", "a.png.lrk", "b.jpg", "b.jpg.png", "notes.txt", "sub/c.jpg", "sub/deep/d.mov", "e" * 251 + ".jpg")
FORMAT_BY_SUFFIX = {".png": "PNG", ".jpg": "JPEG"}
RESUME_OPTIONS = ("--skip-existing", "--skip-existing --force", "--skip-existing --skip-if-larger", "--force", "")
OPERATION_WEIGHTS = {"add": 5, "edit": 2, "delete": 2, "resume": 5, "interrupt": 4, "restore": 2, "damage": 1}
SEQUENCE_LENGTH = 25
SEEDS = range(4)


def read_contents(path):
    """Return the pixels of a valid PNG file, which is restored with another compression, and otherwise the bytes."""
    if path.suffix == ".png" and path.read_bytes().endswith(b"IEND\xaeB`\x82"):
        return read_pixels(path).tobytes()
    return path.read_bytes()


def read_tree(directory):
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): read_contents(path) for path in paths}


class ArchiveSimulation:
    """Applies random operations to family/ and archive/, and tracks what the archive must contain."""

    def __init__(self, run_cli, monkeypatch, seed):
        self.run_cli = run_cli
        self.monkeypatch = monkeypatch
        self.random = random.Random(seed)
        self.complete_contents = {}  # Of the truncated files.
        self.possible_contents = defaultdict(set)  # The last archived version, and those of later incomplete runs.
        self.archived_names = set()
        self.pass_counts = Counter()
        self.write_file("first.txt")
        self.run_resume()

    def write_file(self, name):
        path = Path("family", name)
        contents = self.random.randbytes(48)
        if path.suffix in FORMAT_BY_SUFFIX:
            pixels = np.frombuffer(contents, np.uint8).reshape(4, 4, 3)
            contents = encode_with_pillow(pixels, FORMAT_BY_SUFFIX[path.suffix])
        if self.random.random() < 0.3:
            self.complete_contents[name] = contents
            contents = contents[:40]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents)

    def choose_existing_name(self):
        return self.random.choice([name for name in NAMES if os.path.exists(f"family/{name}")] or [None])

    def run_add(self):
        self.write_file(self.random.choice(NAMES))

    def run_edit(self):
        name = self.choose_existing_name()
        if name in self.complete_contents:
            Path("family", name).write_bytes(self.complete_contents.pop(name))
        elif name:
            self.write_file(name)

    def run_delete(self):
        if name := self.choose_existing_name():
            os.remove(f"family/{name}")

    def run_compress(self):
        for name, contents in read_tree("family").items():
            self.possible_contents[name].add(contents)
        return self.run_cli(f"{ARCHIVE_ARGUMENTS} {self.random.choice(RESUME_OPTIONS)}")

    def run_resume(self):
        result = self.run_compress()
        assert "internal error" not in result.stderr
        if result.exit_code == 0:
            for name, contents in read_tree("family").items():
                self.archived_names.add(name)
                self.possible_contents[name] = {contents}

    def run_interrupt(self):
        """Leave the archive as SIGKILL would at a random `fsync` call. One precedes and follows each rename."""
        remaining_call_count = self.random.randint(1, 10)

        def take_snapshot(descriptor):
            nonlocal remaining_call_count
            remaining_call_count -= 1
            if remaining_call_count == 0:
                shutil.copytree("archive", "snapshot")

        with self.monkeypatch.context() as patch:
            patch.setattr(os, "fsync", take_snapshot)
            self.run_compress()
        if os.path.exists("snapshot"):
            shutil.rmtree("archive")
            os.rename("snapshot", "archive")

    def run_restore(self):
        """Replace the originals with the restored tree."""
        if self.run_cli("verify archive").exit_code == 0:
            shutil.rmtree("family")
            assert self.run_cli("decompress archive/family --format original -o . -j 1").exit_code == 0

    def run_damage(self):
        paths = sorted(path for path in Path("archive").rglob("[!.i]*") if path.is_file())
        if paths:
            self.random.choice([os.remove, flip_middle_bit])(self.random.choice(paths))

    def check_invariants(self):
        is_archive_valid = self.run_cli("verify archive --quiet").exit_code == 0
        are_originals_archived = self.run_cli("verify family archive -j 1 --quiet").exit_code == 0
        self.pass_counts.update(archive=is_archive_valid, originals=are_originals_archived)
        if not (is_archive_valid or are_originals_archived):
            return
        shutil.rmtree("restored", ignore_errors=True)
        result = self.run_cli(RESTORE_ARGUMENTS, "--quiet")
        restored_tree = read_tree("restored/family")
        if are_originals_archived:
            assert read_tree("family").items() <= restored_tree.items()
            assert all(("restored" / path).is_dir() for path in Path("family").rglob("*") if path.is_dir())
        if is_archive_valid:
            assert result.exit_code == 0
            assert self.archived_names <= set(restored_tree)
            for name, contents in restored_tree.items():
                assert contents in self.possible_contents[name], name


@pytest.mark.parametrize("seed", SEEDS)
def test_passing_verification_implies_complete_restoration(run_cli, monkeypatch, seed):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    simulation = ArchiveSimulation(run_cli, monkeypatch, seed)
    operations = simulation.random.choices(list(OPERATION_WEIGHTS), OPERATION_WEIGHTS.values(), k=SEQUENCE_LENGTH)

    for operation in operations:
        getattr(simulation, f"run_{operation}")()
        simulation.check_invariants()

    # A forced run repairs the archive for all remaining originals, so the invariant is tested at least once.
    previous_pass_count = simulation.pass_counts["originals"]
    for name, contents in read_tree("family").items():
        simulation.possible_contents[name].add(contents)
    assert run_cli(ARCHIVE_ARGUMENTS, "--skip-existing", "--force").exit_code == 0
    simulation.check_invariants()
    assert simulation.pass_counts["originals"] == previous_pass_count + 1
