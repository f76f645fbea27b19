"""Named array axes, in tifffile's letters, and their mapping to the four axes of a stack."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from imgcompress.exceptions import InputError

UNKNOWN_AXIS = "Q"

FRAME_AXIS, HEIGHT_AXIS, _WIDTH_AXIS, _CHANNEL_AXIS = range(4)
_STACK_AXIS_BY_LETTER = {"Y": HEIGHT_AXIS, "X": _WIDTH_AXIS, "S": _CHANNEL_AXIS, "C": _CHANNEL_AXIS}


@dataclass(frozen=True)
class Axes:
    """The letter and the length of each axis of an array.

    Y and X are height and width. S indexes bands, and so does C unless a frame axis lies between it and Y. All other
    axes index frames. This mapping is part of the format.
    """

    letters: str
    lengths: tuple[int, ...]

    def __post_init__(self) -> None:
        if len(self.letters) != len(self.lengths):
            shape = "×".join(map(str, self.lengths))
            raise InputError(
                f"axes {self.letters} do not match the shape {shape}; expected {len(self.lengths)} letters"
            )

    @property
    def _stack_axes(self) -> list[int]:
        """For each array axis, the stack axis that it is merged into."""
        stack_axes = [_STACK_AXIS_BY_LETTER.get(letter, FRAME_AXIS) for letter in self.letters]
        if "C" in self.letters:
            c_index = self.letters.index("C")
            inner_indices = range(c_index + 1, self.letters.index("Y"))
            if any(stack_axes[index] == FRAME_AXIS and self.lengths[index] > 1 for index in inner_indices):
                stack_axes[c_index] = FRAME_AXIS
        return stack_axes

    @property
    def _permutation(self) -> list[int]:
        """The transposition that sorts the array axes by stack axis."""
        return sorted(range(len(self.letters)), key=self._stack_axes.__getitem__)

    @property
    def stack_shape(self) -> tuple[int, int, int, int]:
        """The frame count, height, width and channel count."""
        shape = [1, 1, 1, 1]
        for stack_axis, length in zip(self._stack_axes, self.lengths, strict=True):
            shape[stack_axis] *= length
        frame_count, height, width, channel_count = shape
        return frame_count, height, width, channel_count

    @property
    def has_bands_as_frames(self) -> bool:
        """Whether the C axis is merged into the frame axis."""
        return "C" in self.letters and self._stack_axes[self.letters.index("C")] == FRAME_AXIS

    @property
    def is_sequential(self) -> bool:
        """Whether each frame is contiguous in a C-ordered array."""
        is_inner_axis = [
            stack_axis != FRAME_AXIS
            for stack_axis, length in zip(self._stack_axes, self.lengths, strict=True)
            if length > 1
        ]
        return is_inner_axis == sorted(is_inner_axis)

    @property
    def has_contiguous_rows(self) -> bool:
        """Whether the array is a single frame, and each row is contiguous in C order."""
        return self.stack_shape[0] == 1 and set(self.lengths[: self.letters.index("Y")]) <= {1}

    def list_array_axes(self, stack_axis: int) -> list[int]:
        """Return the array axes that are merged into `stack_axis`, from the slowest to the fastest."""
        return [index for index, merged_axis in enumerate(self._stack_axes) if merged_axis == stack_axis]

    def to_stack(self, array: np.ndarray) -> np.ndarray:
        """Rearrange an array with these axes to the shape `stack_shape`."""
        return array.reshape(self.lengths).transpose(self._permutation).reshape(self.stack_shape)

    def to_array(self, stack: np.ndarray, lengths: Sequence[int] | None = None) -> np.ndarray:
        """Invert `to_stack`. If `stack` has a subset of the indices of some axes, `lengths` has their numbers."""
        permutation = self._permutation
        permuted_shape = [(lengths or self.lengths)[index] for index in permutation]
        return stack.reshape(permuted_shape).transpose(np.argsort(permutation))

    def replace_frame_count(self, frame_count: int) -> "Axes":
        """Return the axes of a subset of the frames, which has a single, leading frame axis."""
        if frame_count == self.stack_shape[0]:
            return self
        frame_letters = []
        inner_letters = ""
        inner_lengths = []
        for stack_axis, letter, length in zip(self._stack_axes, self.letters, self.lengths, strict=True):
            if stack_axis != FRAME_AXIS:
                inner_letters += letter
                inner_lengths.append(length)
            elif length > 1:
                frame_letters.append(letter)
        frame_letter = frame_letters[0] if len(frame_letters) == 1 else UNKNOWN_AXIS
        return Axes(frame_letter + inner_letters, (frame_count, *inner_lengths))

    def replace_frame_size(self, height: int, width: int) -> "Axes":
        """Return the axes with other lengths of Y and X."""
        new_lengths = {"Y": height, "X": width}
        lengths = (new_lengths.get(letter, length) for letter, length in zip(self.letters, self.lengths, strict=True))
        return Axes(self.letters, tuple(lengths))

    def remove_band_axes(self) -> "Axes":
        """Return the axes without those that index channels."""
        return self._remove_axes(self.list_array_axes(_CHANNEL_AXIS))

    def remove_frame_axes(self) -> "Axes":
        """Return the axes of one frame."""
        return self._remove_axes(self.list_array_axes(FRAME_AXIS))

    def remove_singleton_axes(self) -> "Axes":
        """Return the axes without those of length 1, except for Y and X."""
        indices = [index for index, length in enumerate(self.lengths) if length == 1]
        return self._remove_axes([index for index in indices if self.letters[index] not in "YX"])

    def _remove_axes(self, removed_indices: Sequence[int]) -> "Axes":
        indices = [index for index in range(len(self.letters)) if index not in removed_indices]
        letters = "".join(self.letters[index] for index in indices)
        return Axes(letters, tuple(self.lengths[index] for index in indices))
