"""The results of both forms of verify."""

from dataclasses import dataclass
from enum import StrEnum

from imgcompress.batch.jobs import JobResult
from imgcompress.pipeline.results import CompressionMetrics


class Verdict(StrEnum):
    """The values of `verdict` in the JSON and CSV output."""

    OK = "ok"
    MISSING = "missing"
    DAMAGED = "damaged"
    MISMATCHED = "mismatched"
    UNREADABLE = "unreadable"
    UNLISTED = "unlisted"


@dataclass(frozen=True)
class VerifyOutcome:
    """The outcome of checking one corresponding output of an original."""

    verdict: Verdict
    output_path: str | None = None
    input_bytes: int | None = None
    output_bytes: int | None = None
    metrics: CompressionMetrics | None = None  # None for a copy.
    is_identical: bool | None = None  # The output restores the original file byte for byte.
    discarded_data: tuple[str, ...] = ()


VerifyJobResult = JobResult[VerifyOutcome]
