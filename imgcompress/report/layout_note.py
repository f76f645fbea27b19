"""The note that suggests another layout for a long stack, whose planes the default layout factorizes separately."""

from imgcompress.pipeline.results import ImageDimensions

_MIN_BAND_COUNT = 5
_MIN_FRAME_COUNT = 8


def format_layout_notes(dimensions: ImageDimensions, layout: str | None) -> tuple[str, ...]:
    """Return the note for a result in its default `layout`, or no note if that layout suits the image."""
    specs = dimensions.header.specs
    if layout != "planes" or len(specs) != 1:  # The frames of several stacks differ in size, and cannot share a basis.
        return ()
    (spec,) = specs
    if spec.frame_count >= max(_MIN_FRAME_COUNT, spec.channel_count):
        return (f"the {spec.frame_count:,} frames were factorized separately; --layout images finds one basis for all",)
    if spec.channel_count >= _MIN_BAND_COUNT:
        return (f"the {spec.channel_count:,} bands were factorized separately; --layout pixels finds their spectra",)
    return ()
