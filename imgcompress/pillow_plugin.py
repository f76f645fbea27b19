"""A Pillow plugin. After this module is imported, `PIL.Image.open` and `Image.save` support .lrk files.

`Image.save` accepts `method` (by default "compress"), the options of `imgcompress.approximate`, and Pillow's
`save_all`, `append_images`, `duration`, `loop`, `icc_profile`, `dpi`, `exif` and `xmp`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

from PIL import Image, ImageFile, ImageSequence

from imgcompress.exceptions import ImgcompressError, InputError, UsageError
from imgcompress.image.data import ImageData
from imgcompress.io.pixels import merge_adjacent_stacks
from imgcompress.io.reader import read_pillow_image
from imgcompress.lrk.container import MAGIC
from imgcompress.options.methods import COMPRESS_NAME
from imgcompress.options.parsing import parse_encode_options
from imgcompress.pipeline.basis import load_basis
from imgcompress.pipeline.decode import open_lrk
from imgcompress.pipeline.encode import encode_image
from imgcompress.pipeline.load import apply_read_options
from imgcompress.utils.caching import cached_property
from imgcompress.utils.limits import MAX_PIXELS
from imgcompress.utils.parallel import limit_threads
from imgcompress.utils.units import parse_integer

# The keys are the dtype name, the channel count without alpha, and whether there is alpha.
_PILLOW_MODES = {
    ("uint8", 1, False): "L",
    ("uint8", 1, True): "LA",
    ("uint8", 3, False): "RGB",
    ("uint8", 3, True): "RGBA",
    ("uint16", 1, False): "I;16",
    ("int32", 1, False): "I",
    ("float32", 1, False): "F",
}
_METADATA_KEYS = ("icc_profile", "dpi", "exif", "xmp")
_PLUGIN_OPTION_NAMES = ("method", "save_all", "append_images", "duration", "loop", *_METADATA_KEYS)


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Use Pillow's exception types: OSError for an invalid file, and ValueError for an invalid option."""
    try:
        yield
    except UsageError:
        raise
    except ImgcompressError as error:
        raise OSError(str(error)) from error


class LrkImageFile(ImageFile.ImageFile):
    """A .lrk file as a Pillow image. All frames are decoded when the first frame is loaded."""

    format = "LRK"
    format_description = "imgcompress low-rank image"

    def _open(self) -> None:
        assert self.fp is not None
        with _translate_errors(), limit_threads():
            data = self.fp.read()
            self._source = open_lrk(data, MAX_PIXELS)
            self.n_frames = self._source.header.frame_count
            metadata = self._source.metadata
            self._select_frame(0)
        self.is_animated = self.n_frames > 1
        exif = b"Exif\0\0" + metadata.exif if metadata.exif else None
        info_values = {
            "icc_profile": metadata.icc,
            "dpi": metadata.dpi,
            "exif": exif,
            "xmp": metadata.xmp,
        }
        self.info |= {key: value for key, value in info_values.items() if value}

    def _select_frame(self, frame_index: int) -> None:
        """Set the mode and the size for a frame, and schedule it for `load`."""
        stack_index, index_in_stack = self._locate_frame(frame_index)
        spec = self._source.specs[stack_index]
        mode = _PILLOW_MODES.get((spec.dtype.name, spec.channel_count, spec.has_alpha))
        if mode is None:
            channel_count = spec.channel_count + spec.has_alpha
            raise InputError(
                f"Pillow has no mode for {channel_count} channels of {spec.dtype}; expected one of the modes "
                f"{', '.join(_PILLOW_MODES.values())}; use imgcompress.decompress"
            )
        self._mode = mode
        self._size = (spec.width, spec.height)
        self._frame_index = frame_index
        self._pending_location: tuple[int, int] | None = (stack_index, index_in_stack)

    def _locate_frame(self, frame_index: int) -> tuple[int, int]:
        """Return the index of the frame's stack, and the index of the frame in that stack."""
        start_index = 0
        for stack_index, spec in enumerate(self._source.specs):
            if start_index <= frame_index < start_index + spec.frame_count:
                return stack_index, frame_index - start_index
            start_index += spec.frame_count
        raise EOFError(f"frame is {frame_index}; expected 0 to {self.n_frames - 1}")

    @cached_property
    def _decoded_image(self) -> ImageData:
        with _translate_errors(), limit_threads():
            return self._source.read_frames()

    def __reduce__(self) -> tuple:
        """Reduce to a plain `Image` of the current frame, for `copy` and `pickle`."""
        return Image.new, ("1", (0, 0)), Image.Image.__getstate__(self)

    def seek(self, frame: int) -> None:
        """Select and load a frame. Raise EOFError if `frame` is out of range."""
        if frame != self._frame_index:
            with _translate_errors():
                self._select_frame(frame)
            self.load()

    def tell(self) -> int:
        """Return the index of the current frame."""
        return self._frame_index

    def load(self) -> Any:
        """Load the current frame, and return Pillow's pixel access object."""
        if self._pending_location is not None:
            stack_index, index_in_stack = self._pending_location
            image = self._decoded_image
            frame_slice = slice(index_in_stack, index_in_stack + 1)
            frame = image.stacks[stack_index].select_frames(frame_slice)
            pixel_data = frame.interleave_alpha().tobytes()
            self.im = Image.frombytes(self.mode, self.size, pixel_data).im
            if image.durations:
                self.info |= {"duration": image.durations[self._frame_index], "loop": image.loop_count}
            self._pending_location = None
            self.readonly = 0
            if self._exclusive_fp and self.fp:
                self.fp.close()
            self.fp = None
        return Image.Image.load(self)


def _save_image(image: Image.Image, file: IO[bytes], filename: str | bytes, *, save_all: bool = False) -> None:
    save_options = image.encoderinfo
    if not save_all and save_options.get("append_images"):
        raise UsageError("append_images requires save_all=True, but save_all is False")
    option_values = {name: value for name, value in save_options.items() if name not in _PLUGIN_OPTION_NAMES}
    with _translate_errors(), limit_threads():
        method_name = save_options.get("method", COMPRESS_NAME)
        options = parse_encode_options(method_name, option_values, load_basis=load_basis)
        image_data = _read_frames(image, save_options, save_all, options.read_options.max_pixels)
        image_data = apply_read_options(image_data, options.read_options)
        encoded_file = next(encode_image(image_data, options))
    file.write(encoded_file.data)


def _read_frames(image: Image.Image, save_options: Mapping[str, Any], save_all: bool, max_pixels: int) -> ImageData:
    """Return the frames to save, with their timing and the metadata of the first frame."""
    frame_images = []
    frame_durations = []
    frames = _iter_frames(image, save_options) if save_all else [image]
    for frame in frames:
        frame_copy = _copy_with_metadata(frame, save_options)
        frame_images.append(read_pillow_image(frame_copy, max_pixels=max_pixels, apply_orientation=False))
        frame_durations.append(frame.info.get("duration", 0))

    frame_count = len(frame_images)
    duration = save_options.get("duration", frame_durations)
    durations = tuple(duration) if isinstance(duration, list | tuple) else (duration,) * frame_count
    if len(durations) != frame_count:
        raise UsageError(f"duration has {len(durations)} values; expected one for each of the {frame_count} frames")
    if frame_count <= 1 or not any(durations):
        durations = ()
    loop = save_options.get("loop")
    loop_count = _get_loop_count(image) if loop is None else parse_integer("loop", loop, 0)
    return ImageData(
        stacks=merge_adjacent_stacks(frame_image.stacks[0] for frame_image in frame_images),
        metadata=frame_images[0].metadata,
        durations=durations,
        loop_count=loop_count,
        is_lossy=all(frame_image.is_lossy for frame_image in frame_images),
        is_palette_or_low_depth=all(frame_image.is_palette_or_low_depth for frame_image in frame_images),
    )


def _iter_frames(image: Image.Image, save_options: Mapping[str, Any]) -> Iterator[Image.Image]:
    """Yield all frames of `image` and of `append_images`, and restore the frame index of each sequence."""
    for sequence in (image, *save_options.get("append_images", ())):
        initial_frame_index = sequence.tell()
        yield from ImageSequence.Iterator(sequence)
        sequence.seek(initial_frame_index)


def _get_loop_count(image: Image.Image) -> int:
    """Return the loop count of the animation in `image`, where 0 means an infinite loop."""
    loop = image.info.get("loop")
    if image.format != "GIF":
        return loop or 0
    # For a GIF, Pillow reports the number of repetitions, and omits the key if the animation plays once.
    if loop is None:
        return 1
    return 0 if loop == 0 else loop + 1


def _copy_with_metadata(frame: Image.Image, save_options: Mapping[str, Any]) -> Image.Image:
    """Return a copy with the metadata to save. As in Pillow's formats, EXIF and XMP must be passed to `save`."""
    frame_copy = frame.copy()
    frame_copy.format = frame.format
    frame_copy.info = {key: value for key, value in frame.info.items() if key not in ("exif", "xmp")}
    frame_copy.info |= {key: save_options[key] for key in _METADATA_KEYS if key in save_options}
    exif = frame_copy.info.get("exif")
    if isinstance(exif, Image.Exif):
        frame_copy.info["exif"] = exif.tobytes() if exif else b""
    return frame_copy


Image.register_open("LRK", LrkImageFile, lambda prefix: prefix.startswith(MAGIC))
Image.register_save("LRK", _save_image)
Image.register_save_all("LRK", partial(_save_image, save_all=True))
Image.register_extension("LRK", ".lrk")
