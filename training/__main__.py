"""Train a model for the patch codec on a directory of lossless photos. See docs/compress.md."""

import argparse
from pathlib import Path

import numpy as np

from imgcompress.codecs.patch.model import read_model
from imgcompress.utils.parallel import limit_threads
from training.dataset import read_photos
from training.trainer import train_model


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m training", description=__doc__)
    parser.add_argument(
        "photo_directory", type=Path, help="photos of at least 272×272 pixels; every seventh photo is held out"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, help="path of the .npz file to write")
    parser.add_argument(
        "--effort",
        type=float,
        default=1.0,
        help="scale factor of the crop and iteration counts; 0.1 trains a less accurate model in a tenth of the time",
    )
    parser.add_argument(
        "--eye",
        dest="is_perceptual",
        action="store_true",
        help="optimize perceptual quality instead of the mean squared error",
    )
    return parser


def main() -> None:
    """Train a model as the command line specifies, and write the model file."""
    parser = _create_parser()
    arguments = parser.parse_args()
    if not arguments.photo_directory.is_dir():
        parser.error(f"photo_directory {arguments.photo_directory} is not a directory; expected a directory of photos")
    photos, held_out_names = read_photos(arguments.photo_directory)
    if not photos:
        parser.error(f"photo_directory {arguments.photo_directory} contains no photos; expected at least 1")
    if not arguments.output.parent.is_dir():
        parser.error(f"--output is {arguments.output}; expected {arguments.output.parent} to be an existing directory")

    held_out_text = ", ".join(held_out_names) or "none"
    print(f"Training on {len(photos)} photos; held out: {held_out_text}")
    with limit_threads(1):
        model_arrays = train_model(photos, arguments.effort, arguments.is_perceptual)
    with arguments.output.open("wb") as output_file:
        np.savez_compressed(output_file, allow_pickle=False, **model_arrays)
    model_checksum = read_model(arguments.output).checksum
    print(f"Wrote the model {model_checksum.hex()} to {arguments.output}")


if __name__ == "__main__":
    main()
