"""Compare the wall time of `variance` and `compare` with that of `svd -r 20`.

python -m benchmarks.report_speed PHOTO...
"""

import argparse
from pathlib import Path

from benchmarks.measurement import format_duration, measure_module, print_table


def _measure_photo(path: Path) -> list[str]:
    """Return the table row of one photo."""
    svd_seconds = measure_module("imgcompress", "svd", path, "-r", 20).elapsed_seconds
    row = [path.name, format_duration(svd_seconds)]
    for command_name, repeat_count in (("variance", 2), ("compare", 1)):
        seconds = measure_module("imgcompress", command_name, path, repeat_count=repeat_count).elapsed_seconds
        row.append(f"{format_duration(seconds)}, {seconds / svd_seconds:.1f}×")
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo_paths", type=Path, nargs="+", metavar="PHOTO")
    arguments = parser.parse_args()
    rows = (_measure_photo(path.resolve()) for path in arguments.photo_paths)
    print_table(["Photo", "`svd -r 20`", "`variance`", "`compare`"], rows)


if __name__ == "__main__":
    main()
