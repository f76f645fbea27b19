"""The read-only tasks: info, variance and compare. Lazy imports reduce the start-up time of `info`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from imgcompress.batch.jobs import Job, JobResult, Task
from imgcompress.image.slabs import select_frames
from imgcompress.image.source import ImageSource
from imgcompress.options.target import Target
from imgcompress.options.types import EncodeOptions
from imgcompress.pipeline.decode import open_lrk
from imgcompress.pipeline.results import FileInfo

if TYPE_CHECKING:
    from imgcompress.analysis.comparison import ComparisonEntry
    from imgcompress.analysis.spectrum import Spectrum


@dataclass(frozen=True)
class InfoTask(Task):
    """Verifies a .lrk file and reads its properties."""

    max_pixels: int
    renders_thumbnail: bool = False

    def process_job(self, job: Job) -> list[JobResult[FileInfo]]:
        source = open_lrk(job.get_input(), self.max_pixels)
        file_info = source.get_file_info()
        thumbnail = _render_first_frame(source) if self.renders_thumbnail else None
        return [JobResult(job.display_path, file_info, thumbnail=thumbnail)]


def _render_first_frame(source: ImageSource) -> np.ndarray:
    from imgcompress.report.rendering import render_thumbnail

    first_frame_slice = slice(0, 1)
    read_slice = first_frame_slice if source.is_streamable else None
    image = source.read_frames(read_slice)
    return render_thumbnail(select_frames(image, first_frame_slice))


@dataclass(frozen=True)
class VarianceTask(Task):
    """Computes the explained variance of each rank."""

    options: EncodeOptions
    thresholds: tuple[Target, ...]
    retains_original: bool  # The job result includes the input image, for the HTML page.

    @property
    def distributes_collections(self) -> bool:
        return not self.retains_original

    def process_job(self, job: Job) -> list[JobResult["Spectrum"]]:
        from imgcompress.analysis.spectrum import compute_spectrum, require_loaded_image

        assert self.options.factorization is not None
        with job.open_factorization_input(self.options, prefers_memory=self.retains_original) as image:
            original_image = require_loaded_image(image) if self.retains_original else None
            spectrum = compute_spectrum(image, self.options.factorization, self.thresholds)
        return [JobResult(job.display_path, spectrum, notes=spectrum.notes, original_image=original_image)]


@dataclass(frozen=True)
class CompareTask(Task):
    """Encodes the input with every method and reference codec, and returns one result for each."""

    options: EncodeOptions

    def process_job(self, job: Job) -> list[JobResult["ComparisonEntry"]]:
        from imgcompress.analysis.comparison import compare_methods

        image = job.read_input_image(self.options.read_options)
        return [
            JobResult(
                job.display_path, entry, skip_reason=entry.problem, elapsed_seconds=entry.seconds, original_image=image
            )
            for entry in compare_methods(image, self.options)
        ]
