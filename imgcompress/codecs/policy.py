"""The rule that assigns an image to either the patch codec or the stack codec."""

from imgcompress.image.data import ImageData
from imgcompress.options.target import Target, TargetKind


def should_remap_axes(image: ImageData, target: Target) -> bool:
    """Return whether the stack codec encodes `image`, instead of the patch codec.

    The stack codec is selected for a single stack whose MSE is minimized, and whose highest correlation may be along
    an axis other than the channel axis.
    """
    is_perceptual = target.kind == TargetKind.QUALITY or (target.kind == TargetKind.SIZE and image.content.is_photo)
    if len(image.stacks) > 1 or is_perceptual:
        return False
    (stack,) = image.stacks
    if stack.frame_count > 1 or stack.channel_count > 3:
        return True
    return stack.channel_count > 1 and image.content.kind == "measurement"
