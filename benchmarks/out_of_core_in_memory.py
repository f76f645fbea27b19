"""Print the PSNR of a collection that is factorized in memory, which the commands avoid at this size.

Usage: python -m benchmarks.out_of_core_in_memory METHOD RANK IMAGE...
"""

import sys

from imgcompress.api.inputs import read_argument
from imgcompress.options.parsing import parse_encode_options
from imgcompress.pipeline.encoding_results import generate_results
from imgcompress.utils.parallel import limit_threads


def main() -> None:
    method_name, rank, *paths = sys.argv[1:]
    options = parse_encode_options(method_name, {"rank": rank, "layout": "images"})
    with limit_threads():
        _, result = next(generate_results(read_argument(paths, options.read_options), options))
    print(result.psnr)


if __name__ == "__main__":
    main()
