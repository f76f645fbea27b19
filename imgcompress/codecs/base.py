"""The codec interface.

A codec converts between samples and a payload. The pipeline stores everything that the payload's `PayloadKind` does not
cover in other chunks. A payload that violates the format raises DamagedFileError, and no other exception.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Protocol

import numpy as np

from imgcompress.backends.factors import Factors
from imgcompress.image.data import ImageData
from imgcompress.image.stack import StackSpec
from imgcompress.options.methods import COMPRESS_NAME
from imgcompress.options.target import Target
from imgcompress.utils.caching import cached_property


class PayloadInfo(NamedTuple):
    """Properties that can be parsed from a payload without decoding it."""

    method: str = COMPRESS_NAME
    layout: str | None = None
    ranks: list[int] | None = None
    is_truncatable: bool = False  # The decoder accepts a lower rank.
    details: Mapping[str, str] = MappingProxyType({})  # The `details` object of `info --json`.
    multiplication_count: int = 0  # The decoding cost, if it can grow faster than the sample count.
    extra_basis_value_count: int = 0  # Basis values in excess of the sample count, which no other limit covers.


class EncoderStats(NamedTuple):
    """Properties of an encoding that the encoder reports. A field is None if it does not apply to the codec."""

    method: str = COMPRESS_NAME
    layout: str | None = None
    ranks: list[int] | None = None
    values_stored: int | None = None
    explained: float | None = None  # The fraction of the variance that the unquantized factors explain.
    energy: float | None = None  # The fraction of Σσ² that the unquantized factors retain. Only for svd.
    notes: tuple[str, ...] = ()
    factors: tuple[Factors, ...] = ()  # Only with `keep_factors`, because they can be larger than the image.
    shifts: tuple[float, ...] = ()  # The constant that was subtracted from each matrix before factorization.


class Candidate(ABC):
    """One possible encoding of an image, evaluated lazily.

    Codec selection reads `payload` only if `estimated_min_bytes` is below the smallest payload so far, and rate control
    reads either `payload` or `reconstruction`. Each property is computed at most once.
    """

    estimated_min_bytes: float = 0  # An optimistic estimate. Infinity marks a fallback for when no other codec applies.

    @cached_property
    def payload(self) -> bytes:
        """The encoded bytes. Raises TargetError if the encoding does not meet the target."""
        return self._encode_payload()

    @cached_property
    def reconstruction(self) -> list[np.ndarray]:
        """For each stack, exactly the array that decoding the payload returns."""
        return self._compute_reconstruction()

    @cached_property
    def stats(self) -> EncoderStats:
        return self._compute_stats()

    @abstractmethod
    def _encode_payload(self) -> bytes: ...

    @abstractmethod
    def _compute_reconstruction(self) -> list[np.ndarray]: ...

    def _compute_stats(self) -> EncoderStats:
        return EncoderStats()


class DeferredCandidate(Candidate):
    """A candidate of a codec that can obtain its reconstruction only by decoding its payload."""

    def __init__(
        self,
        estimated_min_bytes: float,
        encode: Callable[[], bytes],
        decode: Callable[[memoryview], list[np.ndarray]],
    ) -> None:
        self.estimated_min_bytes = estimated_min_bytes
        self._encode = encode
        self._decode = decode

    def _encode_payload(self) -> bytes:
        payload = self._encode()
        del self._encode  # Releases the encoder's working arrays.
        return payload

    def _compute_reconstruction(self) -> list[np.ndarray]:
        return self._decode(memoryview(self.payload))


class Decoder(Protocol):
    """The functions of a module that decodes a payload of samples.

    For a lossless payload, `specs` include alpha as the last channel (see `StackSpec.interleave_alpha`).
    """

    def decode_payload(self, payload: memoryview, specs: Sequence[StackSpec], rank: int | None) -> list[np.ndarray]:
        """Return one array per stack. `rank` is None unless the payload is truncatable."""

    def get_payload_info(self, payload: memoryview, specs: Sequence[StackSpec]) -> PayloadInfo:
        """Parse the payload's header."""


class Codec(Decoder, Protocol):
    """The functions of a module that `compress` can select to encode samples."""

    def create_candidate(self, image: ImageData, target: Target) -> Candidate | None:
        """Return an encoding that meets `target`, or None if the codec does not support the image.

        A size target limits the payload alone. If the codec cannot meet the target, it raises TargetError.
        """


class FileCodec(Protocol):
    """The members of a module that embeds the source file."""

    MIN_SIZE_RATIO: float  # A lower bound on the payload size divided by the file size.

    def encode_file(self, file_bytes: bytes) -> bytes | None:
        """Return the payload, or None if the codec does not support the file."""

    def decode_file(self, payload: memoryview, max_pixels: int) -> bytes:
        """Return the bytes of the source file."""
