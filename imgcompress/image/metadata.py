"""The metadata that imgcompress stores, and the features of a file that it can discard."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from imgcompress.image.scaling import SampleScaling


class DiscardedFeature(StrEnum):
    """Content that a reader, an encoder or a writer did not preserve. Each value is the phrase shown to the user."""

    # Fields of `Metadata`.
    ICC_PROFILE = "color profile"
    GAMMA = "gamma"
    CHROMATICITIES = "chromaticities"
    SRGB_LABEL = "sRGB label"
    CICP = "color space (cICP)"
    COLOR_MAP = "color map"
    RESOLUTION = "resolution"
    EXIF = "EXIF"
    XMP = "XMP"
    NODATA_VALUE = "the no-data value"
    MASK_BAND = "mask band"
    GEOREFERENCING = "georeferencing"
    SCALING = "the scale and offset of the samples"
    STACK_TAGS = "microscope metadata (scale, channels, labels)"

    # Other metadata.
    FRAME_SIZE = "the original size"
    DAMAGED_METADATA = "damaged metadata"
    GPS_POSITION = "GPS position"
    COMMENT = "comment"
    TEXT_CHUNKS = "text chunks"
    EXTENDED_XMP = "extended XMP"
    IPTC = "IPTC and Photoshop data"
    CONTENT_CREDENTIALS = "content credentials"
    CODESTREAM_COLOR_SPACE = "any color space other than sRGB"
    HDR_LUMINANCE = "HDR brightness levels"
    PIXEL_ASPECT_RATIO = "pixel aspect ratio"
    INVALID_CROP = "a crop outside the image bounds"
    WHITE_LEVEL = "the white level (maxval)"
    WHITE_IS_ZERO = "white-is-zero display"
    FRAME_AXES = "the frame axes"
    LATER_COLOR_MAPS = "color maps of later pages"
    LATER_ICC_PROFILES = "color profiles of later pages"

    # Content that no reader interprets. Only a template or an embedded file preserves it.
    OTHER_SEGMENTS = "other JPEG segments"
    OTHER_CHUNKS = "other chunks"
    OTHER_TAGS = "other TIFF tags"
    LATER_PAGE_TAGS = "tags of later pages"
    OTHER_BOXES = "other boxes and items"
    OTHER_EXTENSIONS = "other GIF extensions"
    FILE_HEADER = "headers, tables and extensions"
    TRAILER = "data after the end of the image"
    CHANGED_CONTENT = "tags, chunks, segments or trailing data (they differ from the original)"
    TEMPLATE_CONTENT = "other content of the source file (--format original restores it, with all frames)"

    # Additional images.
    ADDITIONAL_IMAGES = "further images after the first"
    ADDITIONAL_ARRAYS = "further arrays or data after the first array"
    OTHER_HDUS = "other image HDUs (--array selects one)"
    GAIN_MAP = "HDR gain map"
    DEPTH_MAP = "depth map"
    PORTRAIT_MATTES = "portrait mattes"
    MOTION_VIDEO = "motion-photo video"
    STEREO_VIEW = "second stereo view"
    IMAGE_SEQUENCE = "image sequence"
    PHOTOSHOP_LAYERS = "Photoshop layers"
    REDUCED_PAGES = "thumbnails, masks or pyramid levels"
    FALLBACK_IMAGE = "the fallback image of the animation"

    # Animation.
    FRAME_TIMING = "frame timing"
    EXACT_FRAME_TIMING = "exact frame timing"
    LOOP_COUNT = "loop count"
    REPEATED_FRAMES = "repeated frames (merged into longer ones)"
    OTHER_FRAMES = "frames other than the current one"
    TRUNCATED_FRAMES = "any frames that were truncated with the end marker"
    ZEROED_FRAMES = "any frames that were overwritten with zeros"

    # Samples.
    COLOR = "color"
    ALPHA = "transparency"
    TRANSPARENT_COLOR = "the color of transparent pixels"
    MASKED_SAMPLES = "NaN, no-data or outlier samples"
    CMYK = "CMYK channels (converted to sRGB)"
    LAB = "Lab values (converted to sRGB)"
    YCBCR = "YCbCr values (converted to RGB)"
    PREMULTIPLIED_ALPHA = "premultiplied alpha (converted to straight alpha)"
    BOOLEAN_DTYPE = "the boolean type (now 0 and 255)"
    EXCESS_COLORS = "more than 256 colors in a frame"

    # Collections, which store one set of metadata.
    MEMBER_ICC_PROFILES = "per-image color profiles (all images use the first)"
    MEMBER_METADATA = "per-image resolution, EXIF and XMP"
    MEMBER_GEOREFERENCING = "per-image georeferencing"
    MEMBER_TIMING = "the timing of animations"


def format_loss_notes(features: Iterable[DiscardedFeature], destination: str) -> tuple[str, ...]:
    """Return one note that lists the features missing from `destination` (".lrk" or "image"), or no note."""
    feature_list = ", ".join(dict.fromkeys(features))
    return (f"not kept in the {destination}: {feature_list}",) if feature_list else ()


@dataclass(frozen=True)
class Metadata:
    """The metadata of an image. A field is None if the file does not have it."""

    icc: bytes | None = None
    # The contents of PNG's gAMA, cHRM, sRGB and cICP chunks.
    gamma: bytes | None = None
    chromaticities: bytes | None = None
    srgb: bytes | None = None
    cicp: bytes | None = None
    # A display lookup table: TIFF's ColorMap as little-endian uint16, with all red, then green, then blue entries.
    color_map: bytes | None = None
    dpi: tuple[float, float] | None = None
    exif: bytes | None = None  # A TIFF structure without the "Exif\0\0" prefix. Its orientation is already applied.
    xmp: bytes | None = None
    nodata: bytes | None = None  # The declared no-data value, as text.
    map_tags: bytes | None = None  # A TIFF structure with the GeoTIFF and GDAL tags.
    stack_tags: bytes | None = None  # A TIFF structure with the ImageJ, OME or tifffile description of the pages.
    mask_band: bytes | None = None  # One bit per pixel, which is set if it is valid. Rows are padded to whole bytes.
    scalings: tuple[SampleScaling, ...] | None = None  # For each stack, the mapping to physical values.

    def list_present_fields(self) -> list["MetadataField"]:
        """Return the entries of METADATA_FIELDS for which this metadata has a value."""
        return [field for field in METADATA_FIELDS if getattr(self, field.attribute)]


class MetadataField(NamedTuple):
    """The names of one field of `Metadata`."""

    attribute: str
    json_name: str  # An element of `metadata` in `info --json`; scripts depend on it.
    label: str  # In the table of `info`.
    feature: DiscardedFeature  # Reported if the field is discarded.


METADATA_FIELDS = (
    MetadataField("icc", "icc", "ICC profile", DiscardedFeature.ICC_PROFILE),
    MetadataField("gamma", "gamma", "gamma", DiscardedFeature.GAMMA),
    MetadataField("chromaticities", "chromaticities", "chromaticities", DiscardedFeature.CHROMATICITIES),
    MetadataField("srgb", "srgb", "sRGB", DiscardedFeature.SRGB_LABEL),
    MetadataField("cicp", "cicp", "cICP", DiscardedFeature.CICP),
    MetadataField("color_map", "colour_map", "color map", DiscardedFeature.COLOR_MAP),
    MetadataField("dpi", "dpi", "resolution", DiscardedFeature.RESOLUTION),
    MetadataField("exif", "exif", "EXIF", DiscardedFeature.EXIF),
    MetadataField("xmp", "xmp", "XMP", DiscardedFeature.XMP),
    MetadataField("nodata", "no_data", "no-data value", DiscardedFeature.NODATA_VALUE),
    MetadataField("map_tags", "map_tags", "GeoTIFF tags", DiscardedFeature.GEOREFERENCING),
    MetadataField("stack_tags", "stack_tags", "microscope metadata", DiscardedFeature.STACK_TAGS),
    MetadataField("mask_band", "mask_band", "mask band", DiscardedFeature.MASK_BAND),
    MetadataField("scalings", "scaling", "scale and offset", DiscardedFeature.SCALING),
)
