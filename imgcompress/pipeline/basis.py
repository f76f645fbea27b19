"""The basis of a .lrk file: loading it for `--using`, and extracting it for `--save-model`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from imgcompress.codecs.registry import LOWRANK_CODEC
from imgcompress.exceptions import InputError, UsageError
from imgcompress.lrk.binary import BinaryReader, serialize_exact_values
from imgcompress.lrk.container import serialize_container
from imgcompress.lrk.header import HEADER_TAG, Header, StackHeader, serialize_header
from imgcompress.lrk.provenance import PROVENANCE_TAG, serialize_provenance
from imgcompress.lrk.reader import CENTER_TAG
from imgcompress.lrk.slab import Slab
from imgcompress.options.methods import DEFAULT_LOSS, Method
from imgcompress.options.types import BasisInfo
from imgcompress.pipeline.decode import LrkSource, open_lrk
from imgcompress.pipeline.files import compute_digest, read_lrk_bytes
from imgcompress.pipeline.payloads import is_lowrank_slab, uses_shared_basis
from imgcompress.pipeline.results import EncodingResult

if TYPE_CHECKING:
    from imgcompress.codecs.lowrank.decoder import StoredFactors

_CENTER_DTYPE = np.dtype(np.float64)


def load_basis(using: object, method: Method, max_pixels: int) -> BasisInfo:
    """Load the basis of a .lrk file from `method`. `using` is the file's path, its bytes or a result."""
    file: Path | bytes
    if isinstance(using, EncodingResult):
        file = using.data
    elif isinstance(using, bytes | bytearray | memoryview):
        file = bytes(using)
    elif isinstance(using, str | os.PathLike):
        file = Path(using)
    else:
        raise UsageError(f"using must be a .lrk file's path or bytes, or one result, not {type(using).__name__}")

    label = f"the basis {file}" if isinstance(file, Path) else "the basis"
    try:
        return _read_basis(file, label, method, max_pixels)
    except InputError as error:
        raise type(error)(f"{label}: {error.args[0]}") from None


def _read_basis(file: Path | bytes, label: str, method: Method, max_pixels: int) -> BasisInfo:
    # Only `--using` needs this module.
    from imgcompress.codecs.lowrank.projection import create_basis

    file_bytes = bytes(read_lrk_bytes(file)[:])  # A pipe can be read only once.
    source = open_lrk(file_bytes, max_pixels)
    stored_method_name = source.get_file_summary().method
    if stored_method_name != method.name:
        raise UsageError(f"{label} is from {stored_method_name}, but {method.name} requires a file from {method.name}")

    factors = _open_basis_factors(source)
    loss = None
    if method.is_non_negative:
        loss = source.provenance.loss if source.provenance else DEFAULT_LOSS
    return create_basis(factors, _read_centers(source, factors), loss, compute_digest(file_bytes).hex())


def serialize_model(data: bytes, max_pixels: int) -> bytes:
    """Return a .lrk file with only the basis of the .lrk file `data`, which must be from svd, pca, nmf or vq.

    Each matrix retains one row, so the model decodes to its mean row. It has no metadata and no trace of the source.
    """
    from imgcompress.codecs.lowrank.bitstream import serialize_payload
    from imgcompress.codecs.lowrank.projection import create_basis

    source = open_lrk(data, max_pixels)
    factors = _open_basis_factors(source)
    layout = factors.header.layout
    is_per_plane = bool(factors.header.plane_ranges)
    specs = [layout.get_row_spec(spec, is_per_plane=is_per_plane) for spec in source.specs]
    header = Header(
        tuple(StackHeader(spec, has_mask=False) for spec in specs), "", has_channel_axis=False, has_frame_axis=False
    )
    stacks = [stack.decode_matrices().reduce_to_mean_rows() for stack in factors.stacks]
    chunks = {HEADER_TAG: serialize_header(header), LOWRANK_CODEC.chunk_type: serialize_payload(factors.header, stacks)}
    if factors.header.has_label_factor:  # One label cannot express the mean row.
        basis = create_basis(factors, _read_centers(source, factors), loss=None, digest="")
        chunks[CENTER_TAG] = serialize_exact_values(np.concatenate([matrix.center for matrix in basis.matrix_bases]))
    if source.provenance:
        chunks[PROVENANCE_TAG] = serialize_provenance(source.provenance._replace(format="", digest=b""))
    return serialize_container(chunks)


def _open_basis_factors(source: LrkSource) -> "StoredFactors":
    decoder = source.payload_decoder

    def open_factors(slab: Slab) -> "StoredFactors":
        if uses_shared_basis(slab):
            return decoder.shared_basis
        if source.lrk_file.has_slabs or not is_lowrank_slab(slab):
            raise InputError("each slab of frames has separate factors; expected one basis, as in the layout images")
        decoder.check_decoding_cost(slab, decoder.get_payload_info(slab))
        return decoder.open_factors(slab)

    return source.lrk_file.process_slab(0, open_factors)


def _read_centers(source: LrkSource, factors: "StoredFactors") -> np.ndarray | None:
    content = source.lrk_file.get_chunk(CENTER_TAG)
    if content is None:
        return None
    shapes = [factors.header.layout.get_matrix_shape(stack.spec.shape) for stack in factors.stacks]
    value_count = sum(shape.matrix_count * shape.column_count for shape in shapes)
    return np.nan_to_num(BinaryReader(content).read_exact_values("centers", value_count, _CENTER_DTYPE))
