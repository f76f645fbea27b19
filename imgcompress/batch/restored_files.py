"""Recognition of a file that was restored from an archive. It can differ from its original in bytes and in name."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from imgcompress.batch.archive_names import remove_number_tag
from imgcompress.batch.digests import compute_sha256
from imgcompress.batch.inputs import InputFile
from imgcompress.batch.jobs import Job
from imgcompress.batch.manifest import FileEntry, Manifest, StorageType
from imgcompress.batch.output_names import LRK_SUFFIX
from imgcompress.batch.output_options import OutputOptions
from imgcompress.batch.writer import PendingRename
from imgcompress.exceptions import ImgcompressError
from imgcompress.io.registry import ORIGINAL_FORMAT, get_suffix


def find_manifest_entry(manifest: Manifest, input_path: str, name: str) -> FileEntry | None:
    """Return the entry of the file `name` at `input_path`, or else the entry from which it may have been converted.

    "a.heic.jpg" may be the restored form of "a.heic", unless "a.heic" is next to it.
    """
    if name in manifest.files:
        return manifest.files[name]
    stem = os.path.splitext(name)[0]
    entry = manifest.files.get(stem) or manifest.files.get(remove_number_tag(stem))
    if entry is None or entry.storage_type != StorageType.LRK:
        return None
    return None if os.path.lexists(os.path.join(os.path.dirname(input_path), entry.name)) else entry


def is_restored_file(name: str, sha256: str, lrk_path: Path, entry: FileEntry, max_pixels: int) -> bool:
    """Return whether `decompress`, by default or with `--format original`, writes a file with the digest `sha256`.

    Parameters
    ----------
    name, sha256 : str
        Name and digest of the file to test.
    lrk_path : Path
        Stored file of `entry`. It is decoded unless `entry` lists `sha256`.
    entry : FileEntry
        Result of `find_manifest_entry`.
    max_pixels : int
        Size limit for decoding.
    """
    from imgcompress.batch.decode_task import DecodeTask

    if sha256 in entry.restored_sha256:
        return True
    if entry.storage_type != StorageType.LRK:
        return False
    # Only the suffix of a name affects the output, and the complete name may be too long for an additional suffix.
    lrk_file = InputFile(entry.name, f"image{get_suffix(entry.name)}{LRK_SUFFIX}", str(lrk_path))
    with tempfile.TemporaryDirectory() as directory:
        expected_path = Path(directory, f"image{get_suffix(entry.name)}")
        if name != entry.name:
            expected_path = Path(f"{expected_path}{os.path.splitext(name)[1]}")
        for image_format in (ORIGINAL_FORMAT, None):
            output_options = OutputOptions(directory=Path(directory), image_format=image_format, writes_lrk=False)
            task = DecodeTask(output_options, max_pixels)
            renames: list[PendingRename] = []
            job = Job(task, (lrk_file,), entry.name, lrk_file.relative_path, deferred_renames=renames)
            with suppress(ImgcompressError):
                if expected_path in task.list_output_paths(job):
                    task.process_job(job)
            if any(compute_sha256(rename.temp_path) == sha256 for rename in renames):
                return True
    return False
