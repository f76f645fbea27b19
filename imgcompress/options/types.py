"""Validated options for reading and encoding an image."""

from typing import NamedTuple, Protocol

from imgcompress.options.methods import COMPRESS_NAME, DEFAULT_LOSS, DEFAULT_MAX_ITER, DEFAULT_TOL, Method
from imgcompress.options.target import Target
from imgcompress.utils.limits import MAX_PIXELS


class FrameSize(NamedTuple):
    """The size of a frame in pixels."""

    width: int
    height: int

    def limit_longest_side(self, max_size: int) -> "FrameSize":
        """Return the size with the same aspect ratio whose longest side is at most `max_size`."""
        scale = min(1, max_size / max(self))
        return FrameSize(max(1, round(self.width * scale)), max(1, round(self.height * scale)))


class ReadOptions(NamedTuple):
    """Options that determine how an input becomes an `ImageData`."""

    max_pixels: int = MAX_PIXELS
    gray: bool = False
    strip: bool = False
    frames_first: bool = False  # All frames must have one size, and axis 0 of a 3-D array indexes frames.
    preserve_transparent_color: bool = False  # The color of transparent pixels is encoded and measured.
    axes: str = ""  # One letter per array axis, such as "ZYX".
    array: str = ""  # The name of the array to read from a file that contains several.
    nodata: str = ""  # A number that replaces the declared no-data value.
    resize: FrameSize | None = None
    masks_only_spikes: bool = False  # Outliers that are coherent in space or time are signal, and are not masked.
    physical: bool = False  # The scale and the offset of a FITS, DICOM or NIfTI file are applied to its samples.
    is_lossy: bool = False  # The samples may change, so FITS masks and distortion tables are not read.

    def format_tokens(self) -> list[str]:
        """Return the non-default options as tokens of the `made` chunk (part of the format)."""
        tokens = []
        if self.gray:
            tokens.append("gray")
        if self.strip:
            tokens.append("strip")
        if self.axes:
            tokens.append(f"axes={self.axes}")
        if self.array:
            tokens.append(f"array={self.array.encode(errors='surrogateescape').hex()}")
        if self.nodata:
            tokens.append(f"nodata={self.nodata}")
        if self.resize:
            tokens.append(f"resize={self.resize.width}x{self.resize.height}")
        return tokens


class BasisInfo(Protocol):
    """The properties of a `--using` basis that determine other options. The low-rank codec implements it."""

    @property
    def digest(self) -> str:
        """The hexadecimal digest of the basis file."""

    @property
    def layout_name(self) -> str: ...

    @property
    def patch_size(self) -> int: ...

    @property
    def loss(self) -> str | None:
        """The loss of an NMF basis; None for the other methods."""

    @property
    def rank(self) -> int: ...


class FactorizationOptions(NamedTuple):
    """Options of svd, pca, nmf and vq."""

    method: Method
    layout: str
    patch_size: int
    seed: int = 0
    loss: str = DEFAULT_LOSS
    max_iter: int = DEFAULT_MAX_ITER
    tol: float = DEFAULT_TOL
    standardize: bool = False  # For pca: every column is scaled to unit variance.
    max_memory_bytes: int | None = None  # None selects half of the available memory.
    keep_factors: bool = False  # Results retain the unquantized factors.
    basis: BasisInfo | None = None  # If set, the image is projected on `basis` instead of being factorized.
    rank_list: tuple[Target, ...] = ()  # If not empty, one file is encoded per rank.

    def format_tokens(self) -> list[str]:
        """Return the method name and the non-default options as tokens of the `made` chunk (part of the format)."""
        values_and_defaults = {
            "layout": (self.layout, self.method.default_layout),
            "patch": (self.patch_size, self.method.default_patch_size),
            "seed": (self.seed, 0),
            "loss": (self.loss, DEFAULT_LOSS),
            "max_iter": (self.max_iter, DEFAULT_MAX_ITER),
            "tol": (self.tol, DEFAULT_TOL),
        }
        tokens = [self.method.name]
        for name, (value, default_value) in values_and_defaults.items():
            if name in self.method.option_names and value != default_value:
                tokens.append(f"{name}={value}")
        if self.standardize:
            tokens.append("standardize")
        if self.basis:
            tokens.append(f"using={self.basis.digest}")
        return tokens


class EncodeOptions(NamedTuple):
    """All options that determine the bytes of a .lrk file."""

    target: Target  # For a rank list, this is the target of the first rank.
    read_options: ReadOptions = ReadOptions()
    factorization: FactorizationOptions | None = None  # None for `compress`, which selects a codec.
    allow_external_codecs: bool = True  # Third-party codecs and the embedded source file are candidates.

    @property
    def method_name(self) -> str:
        return self.factorization.method.name if self.factorization else COMPRESS_NAME

    @property
    def targets(self) -> tuple[Target, ...]:
        """One target per output file. Only a rank list has more than one."""
        if self.factorization and self.factorization.rank_list:
            return self.factorization.rank_list
        return (self.target,)

    def replace_targets(self, *targets: Target) -> "EncodeOptions":
        """Return a copy with `targets` as its target, or as its rank list if there is a factorization."""
        if self.factorization is None:
            (target,) = targets
            return self._replace(target=target)
        factorization = self.factorization._replace(rank_list=targets)
        return self._replace(target=targets[0], factorization=factorization)

    def retain_factors(self) -> "EncodeOptions":
        """Return a copy whose results retain the unquantized factors. Requires a factorization."""
        assert self.factorization is not None
        return self._replace(factorization=self.factorization._replace(keep_factors=True))

    def format_tokens(self) -> str:
        """Return the options other than the target, as the `made` chunk stores them (part of the format)."""
        tokens = self.factorization.format_tokens() if self.factorization else []
        return " ".join(tokens + self.read_options.format_tokens())
