"""The summary of the inputs without an output. It warns against deleting originals that were not compressed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from imgcompress.batch.jobs import JobResult
from imgcompress.report.formatting import (
    MAX_LISTED_NAME_COUNT,
    escape_control_characters,
    format_count,
    format_truncated_list,
)


def format_missing_outputs(job_results: Sequence[JobResult[object]], *, writes_files: bool) -> Iterator[str]:
    """Yield lines that list the failed and skipped inputs by reason, except those with a new or an existing output.

    If `writes_files` is false, the command has no outputs, and the inputs are reported as skipped.
    """
    paths_by_reason = _group_inputs_without_output(job_results)
    if not paths_by_reason:
        return
    file_count = sum(len(paths) for paths in paths_by_reason.values())
    reason_counts = ", ".join(f"{len(paths):,} {reason}" for reason, paths in paths_by_reason.items())
    if writes_files:
        yield f"{format_count(file_count, 'file has', 'files have')} no corresponding output: {reason_counts}."
    else:
        yield f"Skipped {format_count(file_count, 'file')}: {reason_counts}."
    for reason, paths in paths_by_reason.items():
        yield escape_control_characters(f"  {reason}: {format_truncated_list(paths)}")
    if any(len(paths) > MAX_LISTED_NAME_COUNT for paths in paths_by_reason.values()):
        yield "  --json and --csv list all of them."


def _group_inputs_without_output(job_results: Sequence[JobResult[object]]) -> dict[str, list[str]]:
    paths_with_output = {result.display_path for result in job_results if result.output_paths}
    reasons_by_path: dict[str, str | None] = {}
    for result in job_results:
        reasons_by_path[result.display_path] = "failed" if result.error else result.skip_reason
    paths_by_reason = defaultdict(list)
    for path, reason in reasons_by_path.items():
        if reason and path not in paths_with_output:
            paths_by_reason[reason].append(path)
    return paths_by_reason
