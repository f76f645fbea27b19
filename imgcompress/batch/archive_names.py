"""The names of the files in an archive directory."""

import hashlib
import os
import re

from imgcompress.batch.output_names import LRK_SUFFIX
from imgcompress.batch.temp_files import is_temp_name
from imgcompress.io.registry import get_suffix

MANIFEST_NAME = "imgcompress-manifest.jsonl"
LOCK_NAME = ".imgcompress-manifest.lock"
LEGACY_MARKER_NAME = ".imgcompress-archive"  # Release 2.0.0 wrote this file instead of manifests.
MAX_NAME_BYTES = 255

_ESCAPE_SUFFIX = ".copy"
_ESCAPE_SUFFIXES_PATTERN = re.compile(rf"({re.escape(_ESCAPE_SUFFIX)})+\Z")
_MAX_TAGGED_NAME_BYTES = MAX_NAME_BYTES - len(f".gray{LRK_SUFFIX}")
_MAX_RETAINED_SUFFIX_BYTES = 16
_NAME_DIGEST_LENGTH = 16
_NUMBER_TAG_PATTERN = re.compile(r"~\d+\Z")


def is_control_file_name(name: str) -> bool:
    """Return whether a file named `name` in an archive belongs to imgcompress, and stores no original."""
    return name.lower() in (MANIFEST_NAME, LOCK_NAME, LEGACY_MARKER_NAME) or is_temp_name(name)


def is_archive_directory(directory: str | os.PathLike[str]) -> bool:
    """Return whether `directory` contains a manifest or the marker of release 2.0.0."""
    return any(os.path.lexists(os.path.join(directory, name)) for name in (MANIFEST_NAME, LEGACY_MARKER_NAME))


def is_in_archive(directory: str) -> bool:
    """Return whether `directory` or one of its ancestors is an archive directory."""
    if is_archive_directory(directory):
        return True
    parent_directory = os.path.dirname(directory)
    return parent_directory != directory and is_in_archive(parent_directory)


def escape_copy_name(path: str) -> str:
    """Return the name of the archived copy of `path`. It is distinct from all .lrk files and control files."""
    return path + _ESCAPE_SUFFIX if _requires_escaping(path) else path


def unescape_copy_name(path: str) -> str:
    """Return the original name of an archived copy. This is the inverse of `escape_copy_name`."""
    return path.removesuffix(_ESCAPE_SUFFIX) if _requires_escaping(path) else path


def _requires_escaping(path: str) -> bool:
    name = _ESCAPE_SUFFIXES_PATTERN.sub("", os.path.basename(path))
    return name.lower().endswith(LRK_SUFFIX) or is_control_file_name(name)


def is_name_too_long(name: str) -> bool:
    """Return whether `name` exceeds the limit of the common file systems."""
    return len(os.fsencode(name)) > MAX_NAME_BYTES


def shorten_name(name: str) -> str:
    """Return a unique replacement for `name` that remains valid when the suffixes of a .lrk file are appended."""
    name_digest = hashlib.sha256(os.fsencode(name)).hexdigest()
    return _insert_tag(name, name_digest[:_NAME_DIGEST_LENGTH])


def add_number_tag(name: str, number: int) -> str:
    """Return an alternative for a `name` that is not available, such as "a~1.heic" for "a.heic"."""
    return _insert_tag(name, str(number))


def remove_number_tag(name: str) -> str:
    """Return `name` without the tag of `add_number_tag`."""
    stem, suffix = _split_suffix(name)
    return _NUMBER_TAG_PATTERN.sub("", stem) + suffix


def _insert_tag(name: str, tag: str) -> str:
    stem, suffix = _split_suffix(name)
    ending = f"~{tag}{suffix}"
    while len(os.fsencode(stem + ending)) > _MAX_TAGGED_NAME_BYTES:
        stem = stem[:-1]
    return stem + ending


def _split_suffix(name: str) -> tuple[str, str]:
    suffix_offset = len(name) - len(get_suffix(name))
    if len(os.fsencode(name[suffix_offset:])) > _MAX_RETAINED_SUFFIX_BYTES:
        return name, ""
    return name[:suffix_offset], name[suffix_offset:]
