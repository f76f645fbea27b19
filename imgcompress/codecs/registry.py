"""The registry of codecs. A codec's module is imported on first use."""

from enum import Enum, auto
from importlib import import_module
from typing import NamedTuple, cast

from imgcompress.codecs.base import Codec, Decoder, FileCodec
from imgcompress.options.target import ERROR_BOUND_KINDS, TargetKind


class PayloadKind(Enum):
    """The data that a payload encodes."""

    LOSSY = auto()  # The preprocessed samples. Alpha and outliers are stored in other chunks.
    LOSSLESS = auto()  # Every bit of every sample, with alpha as the last channel.
    EMBEDDED_FILE = auto()  # The source file, including its metadata.


class CodecSpec(NamedTuple):
    """A registry entry."""

    name: str
    chunk_type: bytes  # Part of the format.
    module_name: str
    target_kinds: tuple[TargetKind, ...]  # The targets for which `compress` evaluates the codec.
    payload_kind: PayloadKind = PayloadKind.LOSSY
    is_external: bool = False  # The payload comes from a third-party codec, or is the source file.
    header_module_name: str = ""  # Has `read_header(payload)`, which is faster than restoring an embedded file.

    def load_decoder(self) -> Decoder:
        return cast(Decoder, import_module(self.module_name))

    def load_codec(self) -> Codec:
        return cast(Codec, import_module(self.module_name))

    def load_file_codec(self) -> FileCodec:
        return cast(FileCodec, import_module(self.module_name))


_RATE_CONTROLLED_KINDS = (TargetKind.PSNR, TargetKind.SIZE)
_ALL_KINDS = (TargetKind.LOSSLESS, *ERROR_BOUND_KINDS, TargetKind.QUALITY, *_RATE_CONTROLLED_KINDS)

# svd, pca, nmf and vq call its encoder directly, and `compress` never selects it.
LOWRANK_CODEC = CodecSpec("lowrank", b"LOWR", "imgcompress.codecs.lowrank.decoder", target_kinds=())
# The left factor alone, for the basis in the BASE chunk. Only `PayloadDecoder` has both parts.
COEFFICIENT_CODEC = LOWRANK_CODEC._replace(chunk_type=b"COEF")

# The order breaks ties between equal size estimates.
CODECS = [
    LOWRANK_CODEC,
    COEFFICIENT_CODEC,
    CodecSpec("patch", b"PTCH", "imgcompress.codecs.patch.codec", (TargetKind.QUALITY, *_RATE_CONTROLLED_KINDS)),
    CodecSpec("stack", b"STCK", "imgcompress.codecs.stack.codec", (*ERROR_BOUND_KINDS, *_RATE_CONTROLLED_KINDS)),
    CodecSpec("stack", b"STRP", "imgcompress.codecs.stack.strips", ERROR_BOUND_KINDS),
    CodecSpec("predictive", b"GRD2", "imgcompress.codecs.predictive.bounded", (*ERROR_BOUND_KINDS, TargetKind.PSNR)),
    CodecSpec("predictive", b"PRD2", "imgcompress.codecs.predictive.lossless", _ALL_KINDS, PayloadKind.LOSSLESS),
    # The wavefront stream is only decoded.
    CodecSpec("predictive", b"GRID", "imgcompress.codecs.predictive.wavefront.bounded", target_kinds=()),
    CodecSpec("predictive", b"PRED", "imgcompress.codecs.predictive.wavefront.lossless", (), PayloadKind.LOSSLESS),
    CodecSpec("webp", b"WEBP", "imgcompress.codecs.external.webp", _ALL_KINDS, PayloadKind.LOSSLESS, is_external=True),
    CodecSpec(
        "jpegxl", b"JPXL", "imgcompress.codecs.external.jpegxl", _ALL_KINDS, PayloadKind.LOSSLESS, is_external=True
    ),
    CodecSpec(
        "jpegxl",
        b"JPEG",
        "imgcompress.codecs.external.jpeg_transcoding",
        _ALL_KINDS,
        PayloadKind.EMBEDDED_FILE,
        is_external=True,
        header_module_name="imgcompress.codecs.external.transcoded_header",
    ),
    CodecSpec(
        "stored", b"FILE", "imgcompress.codecs.external.stored", _ALL_KINDS, PayloadKind.EMBEDDED_FILE, is_external=True
    ),
    CodecSpec(
        "deflate",
        b"DEFL",
        "imgcompress.codecs.external.deflated",
        _ALL_KINDS,
        PayloadKind.EMBEDDED_FILE,
        is_external=True,
    ),
]


def list_eligible_codecs(payload_kind: PayloadKind, target_kind: TargetKind, allow_external: bool) -> list[CodecSpec]:
    """Return the codecs with `payload_kind` that `compress` evaluates for `target_kind`."""
    return [
        codec
        for codec in CODECS
        if codec.payload_kind == payload_kind
        and target_kind in codec.target_kinds
        and (allow_external or not codec.is_external)
    ]
