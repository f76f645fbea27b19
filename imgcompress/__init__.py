"""Image compression by low-rank matrix factorization: truncated SVD, PCA, NMF and VQ."""

from importlib import import_module
from typing import TYPE_CHECKING

from imgcompress.exceptions import (
    DamagedFileError,
    ImgcompressError,
    InputError,
    NotKeptWarning,
    OutputError,
    TargetError,
    UsageError,
)

if TYPE_CHECKING:
    from imgcompress.api.analysis import compare, info, variance
    from imgcompress.api.compression import approximate, compress, decompress
    from imgcompress.api.lazy_array import open as open
    from imgcompress.api.results import Result
    from imgcompress.backends.factors import Factors
    from imgcompress.backends.nmf import nmf
    from imgcompress.backends.pca import pca
    from imgcompress.backends.svd import svd
    from imgcompress.backends.vq import vq

__version__ = "2.0.0"
# `open` is omitted, so that `from imgcompress import *` does not hide the built-in function.
__all__ = [
    "DamagedFileError",
    "Factors",
    "ImgcompressError",
    "InputError",
    "NotKeptWarning",
    "OutputError",
    "Result",
    "TargetError",
    "UsageError",
    "approximate",
    "compare",
    "compress",
    "decompress",
    "info",
    "nmf",
    "pca",
    "svd",
    "variance",
    "vq",
]

# These are imported on first use, so that the command line starts without NumPy.
_MODULE_BY_NAME = {
    "Factors": "imgcompress.backends.factors",
    "Result": "imgcompress.api.results",
    "approximate": "imgcompress.api.compression",
    "compare": "imgcompress.api.analysis",
    "compress": "imgcompress.api.compression",
    "decompress": "imgcompress.api.compression",
    "info": "imgcompress.api.analysis",
    "nmf": "imgcompress.backends.nmf",
    "open": "imgcompress.api.lazy_array",
    "pca": "imgcompress.backends.pca",
    "svd": "imgcompress.backends.svd",
    "variance": "imgcompress.api.analysis",
    "vq": "imgcompress.backends.vq",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(import_module(_MODULE_BY_NAME[name]), name)
        globals()[name] = value
        return value


def __dir__() -> list[str]:
    return [*__all__, "open", "__version__"]
