"""Helpers that encode small image files of every format in memory, and decode them."""

import base64
import io
import struct
import zlib

import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageCms

from imgcompress.image.source import MemorySource
from imgcompress.io.reader import read_image_file
from imgcompress.io.writer import write_image
from imgcompress.options.types import ReadOptions

MAX_TEST_PIXELS = 10**7
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# This matrix converts linear Adobe RGB to XYZ under D50, the white point of ICC profiles.
ADOBE_RGB_TO_XYZ = np.array([[0.60974, 0.20528, 0.14919], [0.31111, 0.62567, 0.06322], [0.01947, 0.06087, 0.74457]])
ADOBE_RGB_GAMMA = 563 / 256

# A third-party encoder wrote this file: 128×64 lossless 10-bit RGBA with two constant halves, BT.2100 PQ and
# orientation 6.
HEIC_FILE = zlib.decompress(
    base64.b64decode(
        "eNpjYGCQSSupLMhIzaxgAILczDRDEDs3MzGNgYGpJTe1JJEBAhQzUnKKoGyGgszkEgY04JaZk58MYrg4MDAzMIJYTCsgNBCcZ2ACUczlcJFsoCqQ"
        "yCO4iAoQ+2Zm5qWBeSBZUSAnFawRqCajLNmQAUWQCVOQEaTPtSITbAZfQWZJLgNUO2NfZkFRAZBOyyxIzgeKVQD1OjOycACZcyxAiv5/YPjz/9cv"
        "BgZ+5gSgDnEHRh7G//9BCpjBKoAm/9/F5JAIlNN2YmRElZjAxMKhdrpUZcp1c04BBhaQYAqIYFFIAqrncGE8WGCQMFEBaI1wcn5OUV5yTgUDJ4MA"
        "A0MDUEgks7ggFRoKIL4DEAsUZFZkggOCi4sLSHFmFuWXgAKlEOHuuT9g7v6Dw90gFUjuVoO7GyZxwKGR5Wbekkmznh0A2szTABJtATmZDejkwk4h"
        "SDBCXMIIcod6YmmFM4hXWpRnlVuQmm6VkVqWbGVkYGhqBZTKTLECR4hCZkEuLO0wMTCyNjIxs7QyMLG2MbN3tALFNDKLUtOg8nxAfTkgVeCkwJec"
        "UpwMTkKgWEvLTUkEpbXTGozrWXeINL2aVv//9/v/tfX37r97/xYG/6PATwv//1fKesB9387z+cbKK3Mu9SzmgcBlLMhwyYy7y/nESpcf27vlmbP2"
        "zV9LFMtDQP6XuWq///8mvvr/fz/+3/v/vf33+G/3ofA5CnwQVp8t+v//L3/5S0m1Cu2LVjz/Zvm3rz55/o0XjFUMcQ3iC1ihjPmPy34eOf0l6cnO"
        "u7bWQO+kazCu4y6Q9J71QGJenu/ZGcUmNzM12VZCIM9FFHht3upC90kelWmR6vZb/v//obX/oPUfXvsG9vuG38/UfpavOX7f7vv5vZ/f1/yGM6av"
        "rZFJ+N4JSkxskOzg68ugBeRxMDAyCoEzFzCKIcEPACzANsY="
    )
)

_PNG_IHDR_END_OFFSET = 33
_TIFF_VALUE_FIELD_OFFSET = 8
_ICC_HEADER_BYTES = 128
_ICC_TAG_COUNT_BYTES = 4
_ICC_TAG_ENTRY_BYTES = 12
_ICC_VERSION = 0x02100000
_ICC_FIXED_POINT_SCALE = 65536


def make_noise(*shape, dtype="uint8"):
    """Return uniform integers over the range of `dtype`, or standard normal floats. `shape` is also the seed."""
    rng = np.random.default_rng(shape)
    if np.dtype(dtype).kind == "f":
        return rng.normal(size=shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def decode_image(data_or_path, **read_options):
    """Decode a file to ImageData. `read_options` are fields of ReadOptions."""
    return read_image_file(data_or_path, ReadOptions(**{"max_pixels": MAX_TEST_PIXELS, **read_options}))


def write_to_bytes(image, format_name):
    """Write an ImageData with imgcompress, and return the file contents and the discarded features."""
    file = io.BytesIO()
    discarded_features = write_image(MemorySource(image), file, format_name)
    return file.getvalue(), discarded_features


def assert_pixels_equal(image, expected_pixels):
    """Assert that an ImageData has the values, the shape and the dtype of `expected_pixels`."""
    np.testing.assert_array_equal(image.to_array(), expected_pixels, strict=True)


def encode_with_pillow(image, format_name, **options):
    """Encode an array or a Pillow image. `options` are passed to ``Image.save``."""
    if not isinstance(image, Image.Image):
        image = Image.fromarray(image)
    file = io.BytesIO()
    image.save(file, format_name, **options)
    return file.getvalue()


def decode_with_pillow(data):
    """Decode the first frame of a file to an array with Pillow, as a reference."""
    return np.asarray(Image.open(io.BytesIO(data)))


def encode_animation(frames, format_name, **options):
    """Encode a sequence of arrays as one file with Pillow."""
    first_frame, *other_frames = map(Image.fromarray, frames)
    return encode_with_pillow(first_frame, format_name, save_all=True, append_images=other_frames, **options)


def encode_tiff(array, **options):
    """Encode an array as TIFF. `options` are passed to ``tifffile.imwrite``."""
    file = io.BytesIO()
    tifffile.imwrite(file, array, **options)
    return file.getvalue()


def encode_npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def make_png_chunk(chunk_type, payload):
    checksum = zlib.crc32(chunk_type + payload)
    length_field = struct.pack(">I", len(payload))
    return length_field + chunk_type + payload + struct.pack(">I", checksum)


def insert_png_chunk(png_data, chunk_type, payload):
    """Return `png_data` with a new chunk directly after IHDR."""
    return png_data[:_PNG_IHDR_END_OFFSET] + make_png_chunk(chunk_type, payload) + png_data[_PNG_IHDR_END_OFFSET:]


def overwrite_tiff_tag(data, tag_code, *, values=None, offset=None):
    """Return a little-endian TIFF file in which a tag of the first page has new `values` or a new value `offset`.

    `values` may be a function of the existing values.
    """
    file = io.BytesIO(data)
    with tifffile.TiffFile(file) as tiff_file:
        tag = tiff_file.pages.first.tags[tag_code]
        if offset is None:
            new_values = values(tag.value) if callable(values) else values
            tag.overwrite(new_values)
        else:
            file.seek(tag.offset + _TIFF_VALUE_FIELD_OFFSET)
            file.write(struct.pack("<I", offset))
    return file.getvalue()


def make_camera_exif(orientation=1, latitude=48.0):
    """Return EXIF data, including its prefix, with a resolution of 100×200 dpi, a maker note and a GPS position."""
    exif = Image.Exif()
    exif[ExifTags.Base.Make] = "Maker"
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.Base.XResolution] = 100.0
    exif[ExifTags.Base.YResolution] = 200.0
    exif[ExifTags.Base.ResolutionUnit] = 2  # The unit is inches.
    exif_ifd = exif.get_ifd(ExifTags.IFD.Exif)
    exif_ifd[ExifTags.Base.MakerNote] = b"opaque maker note"
    exif_ifd[ExifTags.Base.ExifImageWidth] = 12
    exif_ifd[ExifTags.Base.ExifImageHeight] = 8
    gps_ifd = exif.get_ifd(ExifTags.IFD.GPSInfo)
    gps_ifd[ExifTags.GPS.GPSLatitudeRef] = "N"
    gps_ifd[ExifTags.GPS.GPSLatitude] = (latitude, 0.0, 0.0)
    return exif.tobytes()


def parse_exif(exif_data):
    """Parse EXIF data with Pillow, as a reference."""
    exif = Image.Exif()
    exif.load(exif_data)
    return exif


def make_cmyk_profile():
    """Return a printer profile with one 2×2×2×2 Lab lookup table, which maps every CMYK value to gray."""
    grid_points = np.indices((2, 2, 2, 2)).reshape(4, -1).T
    lightness = 255 - grid_points @ [20, 40, 60, 120]
    neutral_chroma = np.full((len(grid_points), 2), 128)
    lookup_table = np.column_stack([lightness, neutral_chroma]).astype(np.uint8).tobytes()
    identity_matrix = (np.eye(3) * _ICC_FIXED_POINT_SCALE).astype(">i4").tobytes()
    identity_curve = bytes(range(256))
    lut8_header = b"mft1\0\0\0\0\4\3\2\0"  # The header declares 4 input channels, 3 output channels and 2 grid points.
    input_curves = identity_curve * 4
    output_curves = identity_curve * 3
    lut8 = b"".join([lut8_header, identity_matrix, input_curves, lookup_table, output_curves])
    return _serialize_icc_profile(b"prtrCMYKLab ", {b"A2B0": lut8})


def make_adobe_rgb_profile():
    """Return a display profile with the primaries and the gamma of Adobe RGB."""
    tags = {}
    for signature, primary in zip((b"rXYZ", b"gXYZ", b"bXYZ"), ADOBE_RGB_TO_XYZ.T, strict=True):
        fixed_point_primary = np.rint(primary * _ICC_FIXED_POINT_SCALE).astype(">i4")
        tags[signature] = b"XYZ \0\0\0\0" + fixed_point_primary.tobytes()
    gamma_curve = struct.pack(">4s4xIH6x", b"curv", 1, round(ADOBE_RGB_GAMMA * 256))
    tags |= dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), gamma_curve)
    return _serialize_icc_profile(b"mntrRGB XYZ ", tags)


def _serialize_icc_profile(class_and_color_spaces, tags):
    """Serialize a version 2 profile. `tags` maps each tag signature to its data."""
    tag_table = struct.pack(">I", len(tags))
    offset = _ICC_HEADER_BYTES + _ICC_TAG_COUNT_BYTES + _ICC_TAG_ENTRY_BYTES * len(tags)
    for signature, data in tags.items():
        tag_table += struct.pack(">4sII", signature, offset, len(data))
        offset += len(data)
    header = struct.pack(">I4xI12s12x4s88x", offset, _ICC_VERSION, class_and_color_spaces, b"acsp")
    return header + tag_table + b"".join(tags.values())
