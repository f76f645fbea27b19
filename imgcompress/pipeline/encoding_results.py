"""The measured results of an input, whether it is in memory or in slabs."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from imgcompress.image.data import ImageData
from imgcompress.options.types import EncodeOptions
from imgcompress.pipeline.encode import encode_image
from imgcompress.pipeline.measure import measure_result
from imgcompress.pipeline.results import EncodingResult

if TYPE_CHECKING:
    from imgcompress.pipeline.slab_set import SlabSet


def generate_results(
    image: "ImageData | SlabSet", options: EncodeOptions
) -> Iterator[tuple[ImageData, EncodingResult]]:
    """Yield the original, or its preview if it is in slabs, and the result for each target."""
    if not isinstance(image, ImageData):
        from imgcompress.pipeline.slab_encoding import encode_slab_set

        return encode_slab_set(image, options)
    return ((image, measure_result(image, encoded_file)) for encoded_file in encode_image(image, options))
