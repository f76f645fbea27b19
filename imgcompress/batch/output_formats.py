"""Selection of the format and quality of a decompressed image."""

from pathlib import Path
from typing import BinaryIO, NamedTuple

from imgcompress.batch.output_names import ensure_format_suffix, ensure_image_suffix
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import format_loss_notes
from imgcompress.image.source import ImageSource
from imgcompress.io.registry import (
    DEFAULT_QUALITY,
    ORIGINAL_FORMAT,
    has_lossless_mode,
    infer_input_format,
    infer_output_format,
    list_exact_formats,
    list_lossy_formats,
)
from imgcompress.io.writer import select_lossless_format, select_nearest_format, write_image


class OutputFormatChoice(NamedTuple):
    """The format and quality in which one image is written."""

    format_name: str
    quality: int | None = None  # For lossy formats. None selects lossless WebP.
    is_original_format: bool = False  # The original name then needs no additional suffix.
    notes: tuple[str, ...] = ()

    def build_path(self, stem: Path) -> Path:
        """Return the output path for `stem`."""
        if self.is_original_format:
            return ensure_image_suffix(stem, self.format_name)
        return ensure_format_suffix(stem, self.format_name)

    def write_source(self, source: ImageSource, file: BinaryIO) -> tuple[str, ...]:
        """Write `source` to `file`, and return the notes for the user."""
        discarded_features = write_image(source, file, self.format_name, self.quality)
        return self.notes + format_loss_notes(discarded_features, "image")


def choose_output_format(
    image: ImageData, requested_format: str | None, quality: int | None, original_format: str, *, is_lossless: bool
) -> OutputFormatChoice:
    """Choose the format and quality for `image`.

    Parameters
    ----------
    image : ImageData
        Decoded image, or the placeholder of a streamable source.
    requested_format : str or None
        Value of `--format`. None selects a lossless format.
    quality : int or None
        Value of `--quality`.
    original_format : str
        Format of the file that was compressed, or an empty string if it is unknown.
    is_lossless : bool
        Whether the samples of `image` equal those of the file that was compressed.

    Returns
    -------
    OutputFormatChoice
    """
    if requested_format != ORIGINAL_FORMAT:
        return OutputFormatChoice(requested_format or select_lossless_format(image), quality or DEFAULT_QUALITY)
    fallback_reason: str | None
    if original_format:
        format_name, fallback_reason = select_nearest_format(image, original_format)
    else:
        format_name = select_lossless_format(image)
        fallback_reason = "the original format is not recorded"
    notes = []
    if fallback_reason:
        notes.append(f"{fallback_reason}, so it was restored as {format_name}")
    if not (is_lossless and has_lossless_mode(format_name)):
        quality = quality or DEFAULT_QUALITY
    if quality and format_name in list_lossy_formats():
        notes.append(format_reencoding_note(format_name, quality))
    return OutputFormatChoice(format_name, quality, format_name == original_format, tuple(notes))


def format_reencoding_note(format_name: str, quality: int) -> str:
    """Return the note for an image that is restored in its original, lossy format."""
    return f"re-encoded as {format_name} at quality {quality}, which adds further loss"


def choose_member_format(
    image: ImageData, requested_format: str | None, quality: int | None, member_name: str
) -> OutputFormatChoice:
    """Choose the format for an image of a collection. The default is the lossless format of its suffix, if any."""
    suffix_format = infer_output_format(member_name)
    if not requested_format and suffix_format in list_exact_formats():
        format_name, _ = select_nearest_format(image, suffix_format)
        return OutputFormatChoice(format_name)
    return choose_output_format(image, requested_format, quality, infer_input_format(member_name), is_lossless=False)
