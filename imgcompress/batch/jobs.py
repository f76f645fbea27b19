"""The units of batch processing. A job applies a task to its input files and returns one or more results."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

import numpy as np

from imgcompress.batch.cluster import connect_to_slab_storage
from imgcompress.batch.inputs import InputFile
from imgcompress.batch.manifest_writer import ManifestChange
from imgcompress.batch.writer import PendingRename
from imgcompress.image.data import ImageData
from imgcompress.options.types import EncodeOptions, ReadOptions
from imgcompress.pipeline.collection import CollectionMember, CollectionSource, compute_collection_digest
from imgcompress.pipeline.files import compute_digest
from imgcompress.pipeline.load import open_image, read_image
from imgcompress.pipeline.memory_policy import read_for_factorization
from imgcompress.pipeline.results import EncodingResult

if TYPE_CHECKING:
    from imgcompress.pipeline.slab_set import SlabSet

PayloadT_co = TypeVar("PayloadT_co", covariant=True)


class SkipReason(StrEnum):
    """The reason for skipping an input. The values are documented as `reason` in the JSON and CSV output."""

    OUTPUT_EXISTS = "already done"
    NO_SIZE_REDUCTION = "would be larger"
    DRY_RUN = "dry run"
    NOT_FINISHED = "not finished"
    COLLECTION_NOT_WRITTEN = "in a collection that was not written"

    # Assigned by input discovery.
    UNMATCHED_FILE_TYPE = "of another type"
    HIDDEN = "hidden"
    DIRECTORY_LINK = "linking to a folder"
    SPECIAL_FILE = "leading to a pipe or device"
    IN_OUTPUT_DIRECTORY = "in an output folder"
    MATCHES_OUTPUT_PATTERN = "named like a result"


@dataclass(frozen=True, slots=True)
class JobResult(Generic[PayloadT_co]):
    """The outcome of a job for one target, which is one row of the command's output.

    Attributes
    ----------
    display_path : str
        Input path for messages and reports, derived from the command-line argument.
    payload : PayloadT_co or None
        Task-specific data, such as `CompressionMetrics` or `FileInfo`. None if nothing was computed.
    error : str or None
        Error message if the job failed.
    skip_reason : str or None
        A `SkipReason`, or the reason why `compare` has no result for a method.
    elapsed_seconds : float
        Processing time.
    image_path, lrk_path, copy_path : Path or None
        Paths of the output image, the .lrk file and the unchanged copy.
    image_bytes, copy_bytes : int or None
        Total size of all output images, and size of the copy.
    extra_paths : tuple of Path
        Path of the factors file, or paths of the remaining images of a collection.
    notes : tuple of str
        Messages for the user.
    stdout_data : bytes or None
        File contents to write to standard output.
    thumbnail : ndarray or None
        8-bit RGB preview for a contact sheet.
    original_image : ImageData or None
        Input image. Retained only for reports on a single job.
    encoding_result : EncodingResult or None
        Reconstruction and factors. Retained only for plots of a single job.
    manifest_change : ManifestChange or None
        What the manifest of an archive must record about the output.
    """

    display_path: str
    payload: PayloadT_co | None = None
    error: str | None = None
    skip_reason: str | None = None
    elapsed_seconds: float = 0
    image_path: Path | None = None
    image_bytes: int | None = None
    lrk_path: Path | None = None
    extra_paths: tuple[Path, ...] = ()
    copy_path: Path | None = None
    copy_bytes: int | None = None
    notes: tuple[str, ...] = ()
    stdout_data: bytes | None = field(default=None, repr=False)
    thumbnail: np.ndarray | None = field(default=None, repr=False)
    original_image: ImageData | None = field(default=None, repr=False)
    encoding_result: EncodingResult | None = field(default=None, repr=False)
    manifest_change: ManifestChange | None = field(default=None, repr=False)

    @property
    def status(self) -> str:
        """The value of `status` in the JSON and CSV output."""
        if self.error:
            return "error"
        return "skipped" if self.skip_reason else "ok"

    @property
    def output_paths(self) -> list[Path]:
        """All files that the job wrote, would write, or had written previously."""
        return [path for path in (self.lrk_path, self.image_path, self.copy_path, *self.extra_paths) if path]


class Task(ABC):
    """The operation that a command applies to each job. Tasks are pickled to the workers."""

    releases_gil: ClassVar[bool] = False  # The jobs need little memory and scale on threads, which start faster.

    def execute_job(self, job: "Job") -> list[JobResult]:
        """Call `process_job`. A base class overrides this method to add the steps that its subclasses share."""
        return self.process_job(job)

    @property
    def distributes_collections(self) -> bool:
        """Whether a job can spread the slabs of one collection over a cluster."""
        return False

    @abstractmethod
    def process_job(self, job: "Job") -> list[JobResult]:
        """Process `job` and return at least one result."""

    def find_completed_results(self, job: "Job") -> list[JobResult]:
        """Return the results of `job` if its outputs already exist, and otherwise an empty list, without decoding."""
        return []


@dataclass(frozen=True, slots=True)
class Job:
    """A task with its input files.

    Attributes
    ----------
    task : Task
        Operation to apply.
    input_files : sequence of InputFile
        One file, the members of a collection, or for `verify` an original and its corresponding outputs.
    display_path : str
        Input path for messages and reports, derived from the command-line argument.
    relative_path : str
        Relative POSIX path from which the output names are derived.
    is_collection : bool
        Whether `input_files` are processed as one image.
    protected_paths : frozenset of Path
        Possible output paths that are inputs of the command.
    deferred_renames : list of PendingRename or None
        If set, the job appends its renames to this list instead of committing them.
    scheduler_address : str or None
        If set, the job runs locally, and spreads the slabs of its collection over this Dask cluster.
    """

    task: Task
    input_files: Sequence[InputFile]
    display_path: str
    relative_path: str
    is_collection: bool = False
    protected_paths: frozenset[Path] = frozenset()
    deferred_renames: list[PendingRename] | None = None
    scheduler_address: str | None = None

    @property
    def has_regular_files(self) -> bool:
        """Whether all inputs are regular files, which can be read more than once, unlike pipes."""
        return all(os.path.isfile(input_file.absolute_path) for input_file in self.input_files)

    def get_input(self) -> Path | bytes:
        """Return the path or the contents of the first input file."""
        return self.input_files[0].get_path_or_bytes()

    def compute_input_digest(self) -> bytes:
        """Return the digest that a .lrk file records for the input."""
        if not self.is_collection:
            return compute_digest(self.get_input())
        digests = {
            input_file.relative_path: compute_digest(input_file.get_path_or_bytes()) for input_file in self.input_files
        }
        return compute_collection_digest(digests)

    def compute_mtime_ns(self) -> int | None:
        """Return the modification time for the outputs, which is that of the newest input, or None if none has one."""
        mtimes_ns = (input_file.get_mtime_ns() for input_file in self.input_files)
        return max((mtime_ns for mtime_ns in mtimes_ns if mtime_ns is not None), default=None)

    def read_input_image(self, read_options: ReadOptions) -> ImageData:
        """Decode all frames of the input file or of the collection."""
        if not self.is_collection:
            return read_image(self.get_input(), read_options)
        return self._open_collection(read_options).read_frames()

    @contextmanager
    def open_factorization_input(
        self, options: EncodeOptions, *, prefers_memory: bool = False
    ) -> Iterator["ImageData | SlabSet"]:
        """Yield the result of `read_for_factorization`. Slabs on a cluster are valid until the context exits."""
        if not self.is_collection:
            with open_image(self.get_input(), options.read_options, is_lazy=True) as source:
                image = read_for_factorization(source, options, prefers_memory=prefers_memory)
            del source  # Releases a decoded input that is now in slabs.
            yield image
            return
        collection = self._open_collection(options.read_options)
        with connect_to_slab_storage(self.scheduler_address) if self.scheduler_address else nullcontext() as cluster:
            yield read_for_factorization(collection, options, prefers_memory=prefers_memory, cluster=cluster)

    def _open_collection(self, read_options: ReadOptions) -> CollectionSource:
        members = [
            CollectionMember(
                input_file.relative_path, input_file.display_path, partial(_read_member, input_file, read_options)
            )
            for input_file in self.input_files
        ]
        return CollectionSource(members, read_options)

    def create_error_result(self, message: str) -> JobResult:
        """Return the result of this job for a failure with `message`."""
        return JobResult(self.display_path, error=message)


def _read_member(input_file: InputFile, read_options: ReadOptions) -> ImageData:
    return read_image(input_file.get_path_or_bytes(), read_options)
