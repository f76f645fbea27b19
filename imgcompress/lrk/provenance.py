"""The optional `made` chunk, which records the source file, the target and the options of an encoding."""

import re
import struct
from typing import NamedTuple

from imgcompress.exceptions import DamagedFileError, UsageError
from imgcompress.lrk.binary import BinaryReader, serialize_length_prefixed
from imgcompress.options.methods import DEFAULT_LOSS, LOSSES, METHODS
from imgcompress.options.target import TargetKind
from imgcompress.options.types import ReadOptions
from imgcompress.options.values import are_valid_axis_letters, parse_frame_size, parse_nodata_text
from imgcompress.utils.caching import cached_property

# These constants are part of the format.
PROVENANCE_TAG = b"made"
DIGEST_BYTES = 8  # The length to which the SHA-256 digest is truncated.
# The value has a fixed width, so that a size target equal to the size of a file reproduces that size.
_TARGET_VALUE_FORMAT = "<d"


class _StoredFields(NamedTuple):
    target: str
    value: float
    options: str
    format: str
    digest: bytes


class Provenance(_StoredFields):
    """The source and the encoding options of a .lrk file.

    The properties are parsed from `options` on first access.

    Attributes
    ----------
    target : str
        The kind of target, such as "quality".
    value : float
        The value of the target.
    options : str
        The options except the target, as space-separated tokens, such as "svd layout=patches strip".
    format : str
        The format of the source file. It is empty if the source was not a file.
    digest : bytes
        The truncated SHA-256 digest of the source file. It is empty if the source was not a file.
    """

    @cached_property
    def method_name(self) -> str | None:
        """The factorization method, or None for a file from `compress`."""
        return next((token for token in self._option_tokens if token in METHODS), None)

    @cached_property
    def is_gray(self) -> bool:
        """Whether the image was read with `--gray`."""
        return "gray" in self._option_tokens

    @cached_property
    def is_stripped(self) -> bool:
        """Whether the image was read with `--strip`."""
        return "strip" in self._option_tokens

    @cached_property
    def axes(self) -> str:
        """The value of `--axes`, or an empty string if it is absent or invalid."""
        match = re.search(r"\baxes=(\w+)", self.options)
        return match[1] if match and are_valid_axis_letters(match[1]) else ""

    def restore_read_options(self, options: ReadOptions) -> ReadOptions:
        """Return `options` with the recorded options that select, convert or mask the samples of the source file."""
        values = dict(token.split("=", 1) for token in self._option_tokens if "=" in token)
        try:
            return options._replace(
                gray=self.is_gray,
                axes=self.axes,
                array=bytes.fromhex(values.get("array", "")).decode(errors="surrogateescape"),
                nodata=parse_nodata_text(values["nodata"]) if "nodata" in values else "",
                resize=parse_frame_size(values["resize"]) if "resize" in values else None,
                masks_only_spikes=self.method_name is not None,
                physical=self.method_name is not None,
                is_lossy=self.target not in (TargetKind.LOSSLESS, TargetKind.PHOTO_QUALITY),
            )
        except (ValueError, UsageError) as error:
            raise DamagedFileError(f"the made chunk has the invalid options {self.options!r}") from error

    @cached_property
    def loss(self) -> str:
        """The NMF loss, or the default loss if none is recorded."""
        return next((loss for loss in LOSSES if f"loss={loss}" in self._option_tokens), DEFAULT_LOSS)

    @cached_property
    def _option_tokens(self) -> list[str]:
        return self.options.split()


def serialize_provenance(provenance: Provenance) -> bytes:
    """Return the content of the `made` chunk."""
    fields = [
        serialize_length_prefixed(provenance.target.encode()),
        serialize_length_prefixed(provenance.options.encode()),
        serialize_length_prefixed(provenance.format.encode()),
        struct.pack(_TARGET_VALUE_FORMAT, provenance.value),
        serialize_length_prefixed(provenance.digest),
    ]
    return b"".join(fields)


def parse_provenance(data: memoryview) -> Provenance:
    """Parse the `made` chunk. Trailing bytes are ignored, because later versions may append fields."""
    reader = BinaryReader(data)
    target = _read_text(reader, "target_kind")
    options = _read_text(reader, "options")
    source_format = _read_text(reader, "source_format")
    (value,) = reader.read_struct("target_value", _TARGET_VALUE_FORMAT)
    digest = bytes(reader.read_length_prefixed("source_digest"))
    return Provenance(target, value, options, source_format, digest)


def _read_text(reader: BinaryReader, field_name: str) -> str:
    return bytes(reader.read_length_prefixed(field_name)).decode(errors="replace")
