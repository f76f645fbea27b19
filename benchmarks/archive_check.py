"""Compare the time of `verify ARCHIVE` with that of `sha256sum` on the same cached files, and time a resumed run.

python -m benchmarks.archive_check [COUNTxKILOBYTES...]
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

from benchmarks.measurement import format_duration, measure_call_seconds, measure_module, print_table

_DEFAULT_SIZES = ("500x3000", "10000x100")
_FILES_PER_DIRECTORY = 500


def _create_originals(directory: Path, file_count: int, file_kilobytes: int) -> None:
    """Write random files. Neither command decodes, so its time does not depend on their format."""
    for index in range(file_count):
        path = directory / str(index // _FILES_PER_DIRECTORY) / f"{index}.mov"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(1000 * file_kilobytes))


def _benchmark_archive(size: str) -> list[str]:
    file_count, file_kilobytes = map(int, size.split("x"))
    with tempfile.TemporaryDirectory() as directory:
        original_directory = Path(directory, "originals")
        archive_directory = Path(directory, "archive")
        _create_originals(original_directory, file_count, file_kilobytes)
        compress_arguments = ("compress", original_directory, "-o", archive_directory, "--copy-others")
        measure_module("imgcompress", *compress_arguments, repeat_count=1)
        baseline_command = ["find", str(archive_directory), "-type", "f", "-exec", "sha256sum", "{}", "+"]
        baseline_seconds = measure_call_seconds(
            lambda: subprocess.run(baseline_command, stdout=subprocess.DEVNULL, check=True)
        )
        cells = [f"{file_count:,} of {file_kilobytes:,} KB", format_duration(baseline_seconds)]
        for options in ((), ("-j", "1")):
            seconds = measure_module("imgcompress", "verify", archive_directory, *options).elapsed_seconds
            cells.append(f"{format_duration(seconds)}, **{baseline_seconds / seconds:.2f}×**")
        resume_measurement = measure_module("imgcompress", *compress_arguments, "--skip-existing")
    return [*cells, format_duration(resume_measurement.elapsed_seconds)]


def main() -> None:
    """Print one table row per archive size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=_DEFAULT_SIZES, metavar="COUNTxKILOBYTES")
    headings = ("Files", "`sha256sum`", "`verify`", "`verify -j 1`", "`compress --skip-existing`")
    print_table(headings, map(_benchmark_archive, parser.parse_args().sizes))


if __name__ == "__main__":
    main()
