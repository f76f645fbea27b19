"""The matrix whose row blocks are the slabs of a `SlabSet`."""

from functools import partial

from imgcompress.codecs.lowrank.image_matrix import ImageMatrix, requires_shift
from imgcompress.codecs.lowrank.layout import Layout
from imgcompress.codecs.lowrank.matrices import split_into_matrix_blocks
from imgcompress.codecs.lowrank.valid_samples import MatrixBlock
from imgcompress.image.data import ImageData
from imgcompress.options.types import FactorizationOptions
from imgcompress.pipeline.slab_set import SlabSet
from imgcompress.utils.progress import report_progress


def create_shared_matrix(slabs: SlabSet, options: FactorizationOptions) -> ImageMatrix:
    """Return the single matrix of all slabs. The layout must not be "planes"."""
    layout = Layout(options.layout, options.patch_size)
    report_progress("Factorizing", 0, len(slabs.slab_specs))
    convert_slab = partial(_convert_slab, layout)
    # Inpainting is too slow to repeat in every pass.
    blocks = (
        slabs.images.store(convert_slab) if slabs.has_mask else slabs.images.transform(partial(_reshape_slab, layout))
    )
    return ImageMatrix(
        blocks,
        count_slab_rows(slabs, layout),
        layout.get_matrix_shape(slabs.spec.shape).column_count,
        slabs.spec,
        options._replace(max_memory_bytes=slabs.max_memory_bytes),
        is_shifted=requires_shift(slabs.spec, options.method, slabs.min_value),
        has_mask=slabs.has_mask,
    )


def count_slab_rows(slabs: SlabSet, layout: Layout) -> list[int]:
    """Return the number of matrix rows in each slab."""
    return [layout.get_matrix_shape(spec.shape).row_count for spec in slabs.slab_specs]


def _convert_slab(layout: Layout, image: ImageData) -> MatrixBlock:
    (block,) = split_into_matrix_blocks(layout, image.preprocessed_stacks[0])
    return block


def _reshape_slab(layout: Layout, image: ImageData) -> MatrixBlock:
    (values,) = layout.split_into_matrices(image.stacks[0].data)
    return MatrixBlock(values, excluded_mask=None)
