"""The manifest of an archive directory: its data model and its file format, which docs/manifest.md specifies."""

import hashlib
import json
import os
import re
import stat
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from imgcompress.batch.archive_names import MANIFEST_NAME, is_control_file_name
from imgcompress.exceptions import InputError

# These constants are part of the format.
_FORMAT_NAME = "imgcompress-manifest"
_FORMAT_VERSION = 1
_SHA256_PATTERN = re.compile(r"[0-9a-f]{64}")
_SHA256_PREFIX_PATTERN = re.compile(r"([0-9a-f]{16}([0-9a-f]{48})?)?")
_SIZE_RANGE = range(2**63)
_MTIME_RANGE = range(-(2**63), 2**63)
_MODE_RANGE = range(0o1000)

# On Windows, a backslash separates components, and a colon selects a drive or an alternate data stream.
_FORBIDDEN_NAME_PATTERN = re.compile(r"[/\0\\:]|\A[. ]*\Z" if os.name == "nt" else r"[/\0]|\A\.{0,2}\Z")
_MAX_MANIFEST_BYTES = 2**31


class DamagedArchiveError(InputError):
    """A manifest is invalid, or a stored file does not match its manifest."""


class StorageType(StrEnum):
    """The form in which an archive stores a file. The values are part of the format."""

    LRK = "lrk"
    COPY = "copy"


@dataclass(frozen=True, slots=True, kw_only=True)
class FileEntry:
    """An original and the file that stores it. The attributes are the fields of a file record in docs/manifest.md."""

    storage_type: StorageType
    name: str
    size: int | None
    mtime_ns: int
    mode: int
    sha256: str  # A prefix of the digest, possibly empty, if the entry was created without the original.
    stored_name: str
    stored_size: int
    stored_sha256: str
    target: str = ""
    options: str = ""
    restored_sha256: tuple[str, ...] = ()

    def matches_original(self, sha256: str) -> bool:
        """Return whether `sha256` is the digest of the original."""
        return bool(self.sha256) and sha256.startswith(self.sha256)


@dataclass
class Manifest:
    """The contents of one archive directory.

    Attributes
    ----------
    mtime_ns, mode : int or None
        Modification time and permission bits of the original directory.
    files : dict
        The entries by the name of their original.
    directories : set of str
        Names of the subdirectories.
    pending_names : set of str
        Names of the originals that a run has found, but has not stored.
    """

    mtime_ns: int | None = None
    mode: int | None = None
    files: dict[str, FileEntry] = field(default_factory=dict)
    directories: set[str] = field(default_factory=set)
    pending_names: set[str] = field(default_factory=set)

    def index_by_stored_name(self) -> dict[str, FileEntry]:
        """Return the entries by the name of their stored file."""
        return {entry.stored_name: entry for entry in self.files.values()}


def format_target(kind: str, value: float) -> str:
    """Return the `target` field for a target, such as "quality=85"."""
    return f"{kind}={float(value)!r}".removesuffix(".0") if value else kind


def read_manifest(directory: Path | str) -> Manifest | None:
    """Return the manifest of `directory`, or None if it has none. Raise InputError if it is invalid or unreadable."""
    path = Path(directory, MANIFEST_NAME)
    try:
        file_stat = path.lstat()
        if not stat.S_ISREG(file_stat.st_mode) or file_stat.st_size > _MAX_MANIFEST_BYTES:
            raise DamagedArchiveError(f"{MANIFEST_NAME} is damaged: expected a regular file of at most 2 GiB")
        return parse_manifest(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise InputError(f"{MANIFEST_NAME} cannot be read: {error.strerror or error}") from error


def serialize_manifest(manifest: Manifest) -> bytes:
    """Return the contents of the manifest file. Equal manifests have equal contents."""
    records: list[dict[str, Any]] = [
        {"type": _FORMAT_NAME, "version": _FORMAT_VERSION, "mtime_ns": manifest.mtime_ns, "mode": manifest.mode}
    ]
    records += [{"type": "directory", "name": _encode_name(name)} for name in sorted(manifest.directories)]
    records += [_serialize_file_entry(manifest.files[name]) for name in sorted(manifest.files)]
    records += [{"type": "pending", "name": _encode_name(name)} for name in sorted(manifest.pending_names)]
    body = b"".join(map(_serialize_record, records))
    return body + _serialize_checksum(body)


def parse_manifest(data: bytes) -> Manifest:
    """Parse and validate the contents of a manifest file. Every name in the result is a single path component."""
    checksum_offset = data.rfind(b"\n", 0, -1) + 1
    body = data[:checksum_offset]
    if not body or data[checksum_offset:] != _serialize_checksum(body):
        raise DamagedArchiveError(
            f"{MANIFEST_NAME} is damaged: its last line is not the checksum of the preceding lines"
        )
    manifest = Manifest()
    for line_number, line in enumerate(body.splitlines(), start=1):
        try:
            record = json.loads(line.decode())
            if line_number == 1:
                _parse_header(record, manifest)
            else:
                _parse_record(record, manifest)
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            reason = f"the field {error} is missing" if isinstance(error, KeyError) else error
            raise DamagedArchiveError(f"{MANIFEST_NAME} is damaged: line {line_number}: {reason}") from error
    if len(manifest.index_by_stored_name()) != len(manifest.files):
        raise DamagedArchiveError(f"{MANIFEST_NAME} is damaged: two records have the same stored_name")
    return manifest


def _serialize_record(record: dict[str, Any]) -> bytes:
    # For a lone surrogate, the output of "backslashreplace" is its JSON escape sequence.
    return json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def _serialize_checksum(body: bytes) -> bytes:
    return _serialize_record({"type": "checksum", "sha256": hashlib.sha256(body).hexdigest()})


def _serialize_file_entry(entry: FileEntry) -> dict[str, Any]:
    record = {
        "type": entry.storage_type.value,
        "name": _encode_name(entry.name),
        "size": entry.size,
        "mtime_ns": entry.mtime_ns,
        "mode": entry.mode,
        "sha256": entry.sha256,
        "stored_name": _encode_name(entry.stored_name),
        "stored_size": entry.stored_size,
        "stored_sha256": entry.stored_sha256,
    }
    optional_fields = {"target": entry.target, "options": entry.options, "restored_sha256": entry.restored_sha256}
    return record | {key: value for key, value in optional_fields.items() if value}


def _encode_name(name: str) -> str:
    """Return a representation of `name` that does not depend on the locale."""
    return os.fsencode(name).decode(errors="surrogateescape")


def _parse_header(record: Any, manifest: Manifest) -> None:
    if record["type"] != _FORMAT_NAME:
        raise ValueError(f"type is {record['type']!r}; expected {_FORMAT_NAME!r}")
    if record["version"] != _FORMAT_VERSION:
        raise InputError(
            f"{MANIFEST_NAME} has version {record['version']!r}; expected {_FORMAT_VERSION}. Upgrade imgcompress"
        )
    manifest.mtime_ns = _parse_optional_integer(record, "mtime_ns", _MTIME_RANGE)
    manifest.mode = _parse_optional_integer(record, "mode", _MODE_RANGE)


def _parse_record(record: Any, manifest: Manifest) -> None:
    name = _parse_name(record, "name")
    if record["type"] == "directory":
        manifest.directories.add(name)
    elif record["type"] == "pending":
        manifest.pending_names.add(name)
    elif name in manifest.files:
        raise ValueError(f"name {name!r} occurs twice")
    else:
        manifest.files[name] = _parse_file_entry(record, name)


def _parse_file_entry(record: Any, name: str) -> FileEntry:
    stored_name = _parse_name(record, "stored_name")
    if is_control_file_name(stored_name):
        raise ValueError(f"stored_name {stored_name!r} is reserved")
    return FileEntry(
        storage_type=StorageType(record["type"]),
        name=name,
        size=_parse_optional_integer(record, "size", _SIZE_RANGE),
        mtime_ns=_parse_integer(record, "mtime_ns", _MTIME_RANGE),
        mode=_parse_integer(record, "mode", _MODE_RANGE),
        sha256=_parse_digest(record["sha256"], _SHA256_PREFIX_PATTERN),
        stored_name=stored_name,
        stored_size=_parse_integer(record, "stored_size", _SIZE_RANGE),
        stored_sha256=_parse_digest(record["stored_sha256"], _SHA256_PATTERN),
        target=str(record.get("target", "")),
        options=str(record.get("options", "")),
        restored_sha256=tuple(_parse_digest(value, _SHA256_PATTERN) for value in record.get("restored_sha256", ())),
    )


def _parse_name(record: Any, key: str) -> str:
    value = record[key]
    if not isinstance(value, str) or _FORBIDDEN_NAME_PATTERN.search(value):
        raise ValueError(f"{key} is {value!r}; expected a file name without a directory")
    return os.fsdecode(value.encode(errors="surrogateescape"))


def _parse_integer(record: Any, key: str, valid_range: range) -> int:
    value = record[key]
    if type(value) is not int or value not in valid_range:
        raise ValueError(f"{key} is {value!r}; expected an integer from {valid_range[0]} to {valid_range[-1]}")
    return value


def _parse_optional_integer(record: Any, key: str, valid_range: range) -> int | None:
    return None if record[key] is None else _parse_integer(record, key, valid_range)


def _parse_digest(value: Any, pattern: re.Pattern[str]) -> str:
    if not isinstance(value, str) or not pattern.fullmatch(value):
        raise ValueError(f"a digest is {value!r}; expected a SHA-256 digest in lowercase hexadecimal")
    return value
