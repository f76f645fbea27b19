"""Options that control the types and the paths of the output files. `--help` loads this module, so it avoids NumPy."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from imgcompress.batch.output_names import FACTORS_SUFFIX, LRK_SUFFIX
from imgcompress.batch.temp_files import generate_run_id
from imgcompress.exceptions import UsageError
from imgcompress.io.registry import (
    ORIGINAL_FORMAT,
    get_input_suffixes,
    get_suffix,
    infer_input_format,
    infer_output_format,
    is_instrument_format,
    list_default_formats,
    list_output_formats,
)

DEFAULT_ENCODE_DIRECTORY = Path("compressed")
DEFAULT_DECODE_DIRECTORY = Path("restored")
# Like the image suffixes, these suffixes mark the value of `-o` as a file name rather than a directory name.
_ADDITIONAL_FILE_SUFFIXES = frozenset({LRK_SUFFIX, FACTORS_SUFFIX, ".pdf", ".svg"})


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    """The output options of a command.

    Paths are relative to `base_directory`, because cluster workers have a different working directory.
    """

    directory: Path
    file_path: Path | None = None  # Set if `-o` names a file.
    to_stdout: bool = False
    image_format: str | None = None
    writes_image: bool = True
    writes_lrk: bool = True
    writes_factors: bool = False
    force: bool = False
    skip_existing: bool = False
    skip_if_larger: bool = False
    dry_run: bool = False
    copy_others: bool = False
    base_directory: Path = field(default_factory=Path.cwd)
    run_id: str = field(default_factory=generate_run_id)  # Included in the names of temporary files.

    @property
    def is_single_file(self) -> bool:
        """Whether the output is one named file or standard output."""
        return self.to_stdout or self.file_path is not None

    @property
    def absolute_directory(self) -> Path:
        """The absolute path of the output directory."""
        return self.base_directory / self.directory

    def get_stem_path(self, output_stem: str) -> Path:
        """Return the output path without its suffix. A file name from `-o` takes precedence over `output_stem`."""
        if self.file_path is not None:
            return self.file_path.with_suffix("")
        return self.directory / output_stem

    def list_possible_formats(self) -> tuple[str, ...]:
        """Return all formats that an output image can have, before the input has been read."""
        if self.image_format == ORIGINAL_FORMAT:
            return list_output_formats()
        if self.image_format:
            return (self.image_format,)
        return list_default_formats()


def apply_destination(output_options: OutputOptions, destination: str | None, *, is_encoding: bool) -> OutputOptions:
    """Return `output_options` with the value of `-o` applied.

    Parameters
    ----------
    output_options : OutputOptions
        Options for the default output directory.
    destination : str or None
        A directory, "-" for standard output, or a file name, whose suffix determines what is written.
    is_encoding : bool
        Whether the command can write .lrk files.

    Returns
    -------
    OutputOptions

    Raises
    ------
    UsageError
        If `destination` has an unsupported suffix or conflicts with another option.
    """
    if not destination:
        return output_options
    path = Path(os.path.expanduser(destination))
    if destination == "-":
        if output_options.writes_factors:
            raise UsageError("-o - writes exactly one file, but --factors requires a second output file")
        if output_options.skip_if_larger:
            raise UsageError("-o - always writes one file, so --skip-if-larger requires a file or directory for -o")
        output_options = replace(
            output_options, directory=path, to_stdout=True, writes_image=not is_encoding, writes_lrk=is_encoding
        )
    elif _is_file_destination(destination, path):
        output_options = _apply_file_destination(output_options, destination, path, is_encoding=is_encoding)
    else:
        output_options = replace(output_options, directory=path)
    if output_options.copy_others and output_options.is_single_file:
        raise UsageError(f"-o {destination} names one file, but --copy-others requires a directory")
    return output_options


def _is_file_destination(destination: str, path: Path) -> bool:
    has_file_suffix = get_suffix(path) in get_input_suffixes() | _ADDITIONAL_FILE_SUFFIXES
    return has_file_suffix and not destination.endswith(("/", "\\")) and not os.path.isdir(path)


def _apply_file_destination(
    output_options: OutputOptions, destination: str, path: Path, *, is_encoding: bool
) -> OutputOptions:
    suffix = get_suffix(path)
    image_format = infer_output_format(path)
    if not is_encoding and is_instrument_format(infer_input_format(path)):
        image_format = infer_input_format(path)
    is_image = image_format is not None
    if not is_image and not (suffix == LRK_SUFFIX and is_encoding):
        raise UsageError(
            f"-o {destination}: cannot write {suffix} files; "
            f"expected one of the formats {', '.join(list_output_formats())}"
        )
    if output_options.image_format not in (None, image_format):
        raise UsageError(
            f"--format {output_options.image_format} contradicts -o {destination}; expected the same format"
        )
    return replace(
        output_options,
        directory=path.parent,
        file_path=path,
        image_format=image_format,
        writes_image=is_image,
        writes_lrk=not is_image,
    )
