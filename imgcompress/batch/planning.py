"""Creation of jobs from input files. All output path collisions are detected before any job runs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple, TypeVar

from imgcompress.batch.archive_names import MAX_NAME_BYTES, add_number_tag, is_name_too_long
from imgcompress.batch.copy_task import CopyTask
from imgcompress.batch.filesystem import FileId, PathCollisionDetector, collect_file_ids, get_file_id
from imgcompress.batch.inputs import InputFile
from imgcompress.batch.jobs import Job, Task
from imgcompress.batch.output_names import LRK_SUFFIX
from imgcompress.batch.worker import run_job
from imgcompress.batch.writing_task import WritingTask
from imgcompress.exceptions import UsageError
from imgcompress.pipeline.series import compute_slice_order

TaskT = TypeVar("TaskT", bound=Task)

_MAX_RENAME_COUNT = 9


class CollectionName(NamedTuple):
    """The names of the single job that processes all inputs as a collection."""

    display_path: str
    output_name: str


class _PlannedOutput(NamedTuple):
    job: Job | None  # None for a report.
    path: Path


def plan_jobs(
    task: Task,
    input_files: Sequence[InputFile],
    collection_name: CollectionName | None = None,
    report_paths: Sequence[Path] = (),
    basis_path: Path | None = None,
    *,
    renames_conflicts: bool = False,
) -> list[Job]:
    """Create the jobs that apply `task` to `input_files`.

    Parameters
    ----------
    task : Task
        Operation to apply. Inputs that an archive stores unchanged use a `CopyTask` instead.
    input_files : sequence of InputFile
        Inputs in output order.
    collection_name : CollectionName, optional
        If provided, all inputs form one job with these names.
    report_paths : sequence of Path, optional
        Reports that the command will write.
    basis_path : Path, optional
        An additional file that the jobs read, and that must not be overwritten.
    renames_conflicts : bool, default False
        Add a number to the name of a restored file if that name is taken or too long.

    Returns
    -------
    list of Job

    Raises
    ------
    UsageError
        If two outputs outside an archive have the same path, or if a report would overwrite an input.
    """
    if collection_name is not None:
        slice_order = compute_slice_order([Path(input_file.absolute_path) for input_file in input_files])
        input_files = [input_files[index] for index in slice_order]
    jobs = _create_jobs(task, input_files, collection_name)
    input_ids = collect_input_ids(input_files, basis_path)
    check_reports_are_not_inputs(report_paths, input_ids)
    detector = PathCollisionDetector[_PlannedOutput]()
    for report_path in report_paths:
        if detector.register_path(report_path, _PlannedOutput(None, report_path)):
            raise UsageError(f"two reports would be named {report_path}; expected distinct paths")
    if not isinstance(task, WritingTask):
        return jobs
    collision_checker = _OutputCollisionChecker(task, detector)
    indices = list(range(len(jobs)))
    if renames_conflicts:
        # "a.heic.jpg" retains its name, and "a.heic", which is converted to the same name, does not.
        indices.sort(key=lambda index: -len(_get_restored_name(jobs[index])))
    for index in indices:
        job, output_paths = _register_job(jobs[index], collision_checker, renames_conflicts)
        protected_paths = frozenset(path for path in output_paths if get_file_id(path) in input_ids)
        jobs[index] = replace(job, protected_paths=protected_paths) if protected_paths else job
    return jobs


def collect_input_ids(input_files: Iterable[InputFile], basis_path: Path | None = None) -> set[FileId]:
    """Return the file IDs of all files that a command reads."""
    paths: list[Path | str] = [input_file.source for input_file in input_files if isinstance(input_file.source, str)]
    if basis_path is not None:
        paths.append(basis_path)
    return collect_file_ids(paths)


def check_reports_are_not_inputs(report_paths: Iterable[Path], input_ids: set[FileId]) -> None:
    """Raise UsageError if one of `report_paths` refers to a file in `input_ids`."""
    for report_path in report_paths:
        if get_file_id(report_path) in input_ids:
            raise UsageError(f"{report_path} is an input, and an input is never overwritten")


def _create_jobs(task: Task, input_files: Sequence[InputFile], collection_name: CollectionName | None) -> list[Job]:
    if collection_name is not None:
        return [Job(task, input_files, collection_name.display_path, collection_name.output_name, is_collection=True)]
    return [
        Job(_select_task(input_file, task), (input_file,), input_file.display_path, input_file.relative_path)
        for input_file in input_files
    ]


def _select_task(input_file: InputFile, task: TaskT) -> TaskT | CopyTask:
    if input_file.is_copy and isinstance(task, WritingTask):
        return CopyTask(task.output_options)
    return task


class _OutputCollisionChecker:
    """Detects jobs that would write to the same path.

    The suffix of an output image depends on the image, so a possible collision is confirmed with a dry run.
    """

    def __init__(self, task: WritingTask, detector: PathCollisionDetector[_PlannedOutput]) -> None:
        self._dry_run_task = replace(task, output_options=replace(task.output_options, dry_run=True))
        self._detector = detector
        self._output_paths_by_job: dict[tuple[str, str], set[Path]] = {}

    def register_outputs(self, job: Job) -> tuple[list[Path], str | None]:
        """Register and return the possible outputs of `job`, with a message if one of them cannot be written."""
        assert isinstance(job.task, WritingTask)
        paths = list(dict.fromkeys(job.task.list_output_paths(job)))
        conflicts = (self._register_output(job, path) for path in paths)
        return paths, next(filter(None, conflicts), None)

    def find_long_name(self, job: Job, paths: Sequence[Path]) -> str | None:
        """Return a message if `job` would write one of `paths` whose name is too long."""
        for path in paths:
            if is_name_too_long(path.name) and self._would_write_path(job, path):
                return f"the name of its result would exceed {MAX_NAME_BYTES} bytes"
        return None

    def _register_output(self, job: Job, path: Path) -> str | None:
        for colliding_job, colliding_path in self._detector.register_path(path, _PlannedOutput(job, path)):
            if colliding_job is job or not self._would_write_path(job, path):
                continue
            if colliding_job is None:
                raise UsageError(
                    f"a report and the result of {job.display_path} would both be named {path}; expected distinct paths"
                )
            if self._would_write_path(colliding_job, colliding_path):
                return f"the results of {colliding_job.display_path} and {job.display_path} would both be named {path}"
        return None

    def _would_write_path(self, job: Job, path: Path) -> bool:
        key = (job.display_path, job.relative_path)
        if key not in self._output_paths_by_job:
            dry_run_task = _select_task(job.input_files[0], self._dry_run_task)
            results = run_job(replace(job, task=dry_run_task))
            self._output_paths_by_job[key] = {output_path for result in results for output_path in result.output_paths}
        return path in self._output_paths_by_job[key]


def _register_job(job: Job, checker: _OutputCollisionChecker, renames_conflicts: bool) -> tuple[Job, list[Path]]:
    """Return `job`, renamed or with an input error if it conflicts with a previous job, and its possible outputs."""
    paths, conflict = checker.register_outputs(job)
    if renames_conflicts:
        conflict = conflict or checker.find_long_name(job, paths)
    if conflict is None:
        return job, paths
    if renames_conflicts:
        for number in range(1, _MAX_RENAME_COUNT + 1):
            renamed_job = _rename_job(job, number, conflict)
            paths, remaining_conflict = checker.register_outputs(renamed_job)
            if remaining_conflict is None:
                return renamed_job, paths
    message = f"{conflict}; expected distinct paths"
    if not job.input_files[0].in_archive:
        raise UsageError(message)
    return replace(job, input_files=(replace(job.input_files[0], error=message),)), []


def _get_restored_name(job: Job) -> str:
    name = PurePosixPath(job.relative_path).name
    return name if job.input_files[0].is_copy else name.removesuffix(LRK_SUFFIX)


def _rename_job(job: Job, number: int, reason: str) -> Job:
    (input_file,) = job.input_files
    restored_name = add_number_tag(_get_restored_name(job), number)
    name = restored_name if input_file.is_copy else restored_name + LRK_SUFFIX
    input_file = replace(input_file, notes=(*input_file.notes, f"renamed to {restored_name}, because {reason}"))
    return replace(job, input_files=(input_file,), relative_path=str(PurePosixPath(job.relative_path).with_name(name)))
