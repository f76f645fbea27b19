"""The trained model: the transform, the networks and the frequency tables. `python -m training` creates the files."""

import io
import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from imgcompress.codecs.entropy.rans import FrequencyTables
from imgcompress.codecs.entropy.trellis import TrellisCostTable
from imgcompress.codecs.patch.context_model import ContextNetwork
from imgcompress.codecs.patch.mosaic import FrameMosaic
from imgcompress.codecs.patch.postfilter import PostFilter
from imgcompress.codecs.patch.transform import PATCH_SIZE, LappedTransform
from imgcompress.exceptions import InputError
from imgcompress.image.stack import StackSpec
from imgcompress.utils.caching import cached_property

_MODEL_DIRECTORY = Path(__file__).parent
MSE_MODEL_PATH = _MODEL_DIRECTORY / "plain.npz"
PERCEPTUAL_MODEL_PATH = _MODEL_DIRECTORY / "eye.npz"

# Part of the format: a payload identifies its model by the CRC-32 of the file, so the array keys cannot change.
PLANE_GROUPS = ("first", "other")
# Maps each field of ContextNetwork to its key, which has the plane group and a dot as a prefix.
CONTEXT_NETWORK_KEYS = {"input_weights": "own", "mixing_weights": "mixed", "output_weights": "output"}
# Maps each field of PostFilter to its key.
POSTFILTER_KEYS = {
    "cell_basis": "restoration.cell",
    "analysis_matrix": "restoration.analysis",
    "hidden_weights": "restoration.hidden",
    "hidden_bias": "restoration.hidden_bias",
    "gate_weights": "restoration.gate",
    "gate_bias": "restoration.gate_bias",
    "synthesis_matrix": "restoration.synthesis",
}
WEIGHT_SCALE = 256  # The weights of the context networks are stored as integer multiples of 1/256.
_CHECKSUM_BYTES = 4


@dataclass(frozen=True, eq=False)
class Model:
    """The arrays of a model file, and the objects that are derived from them."""

    arrays: dict[str, np.ndarray]
    checksum: bytes = bytes(_CHECKSUM_BYTES)  # The big-endian CRC-32 of the file.

    @property
    def is_perceptual(self) -> bool:
        """Whether the model optimizes perceptual quality instead of the mean squared error."""
        return "weights" in self.arrays

    @property
    def is_version_1(self) -> bool:
        """Whether the model belongs to format version 1, which can only be decoded."""
        return "first.own" not in self.arrays

    def create_mosaic(self, spec: StackSpec) -> FrameMosaic:
        """Return the mosaic geometry that this model uses for a stack."""
        return FrameMosaic(spec.shape, allow_folding=not self.is_version_1)

    def get_step_weights(self, plane_index: int, step_indices: np.ndarray) -> np.ndarray:
        """Return the step multipliers of a perceptual model for one plane, with shape (positions, patches)."""
        return self.arrays["weights"][plane_index].take(step_indices, axis=1)

    def get_mean_step_weights(self, plane_count: int, step_indices: np.ndarray) -> np.ndarray:
        """Return the step multipliers of a perceptual model for the means, with shape (planes, patches)."""
        return self.arrays["weights"][:plane_count, 0, step_indices]

    @cached_property
    def synthesis_step_weights(self) -> np.ndarray:
        """The step multipliers of a perceptual model, with shape (planes, u, step indices, v)."""
        weights = self.arrays["weights"]
        return weights.reshape(len(weights), PATCH_SIZE, PATCH_SIZE, -1).swapaxes(2, 3).copy()

    @property
    def postfilter_scales(self) -> np.ndarray:
        """The relative step that the post-filter of a perceptual model assumes for each step index."""
        return self.arrays["scales"]

    @property
    def estimator_weights(self) -> np.ndarray:
        """The regression weights of the error estimate (row 0) and of the size estimate (row 1)."""
        return self.arrays["estimate"]

    @cached_property
    def transform(self) -> LappedTransform:
        return LappedTransform(self.arrays["basis"], self.arrays["lapping"], self.arrays["split"])

    @cached_property
    def postfilter(self) -> PostFilter:
        return PostFilter(**{field_name: self.arrays[key] for field_name, key in POSTFILTER_KEYS.items()})

    @cached_property
    def network_weights(self) -> dict[str, np.ndarray]:
        """The float32 weights of the context networks, by array key."""
        return {
            key: array.astype(np.float32) / WEIGHT_SCALE
            for key, array in self.arrays.items()
            if key.startswith(PLANE_GROUPS)
        }

    @cached_property
    def networks(self) -> list[ContextNetwork]:
        """The context network of each plane group."""
        return [self._create_network(group) for group in PLANE_GROUPS]

    def _create_network(self, group: str) -> ContextNetwork:
        weights = self.network_weights
        return ContextNetwork(**{name: weights[f"{group}.{key}"] for name, key in CONTEXT_NETWORK_KEYS.items()})

    @cached_property
    def frequency_tables(self) -> FrequencyTables:
        return FrequencyTables(self.arrays["frequencies"])

    @cached_property
    def trellis_cost_table(self) -> TrellisCostTable:
        return TrellisCostTable(self.frequency_tables.bit_costs)


def _compute_checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECKSUM_BYTES, "big")


@cache
def read_model(path: Path) -> Model:
    """Read the model file at `path`."""
    data = path.read_bytes()
    with np.load(io.BytesIO(data)) as archive:
        return Model(dict(archive), _compute_checksum(data))


@cache
def find_model(checksum: bytes) -> Model:
    """Return the installed model whose file has the CRC-32 `checksum`, or raise InputError.

    Superseded models remain in the package, so that the files that were encoded with them can still be decoded.
    """
    for path in sorted(_MODEL_DIRECTORY.glob("*.npz")):
        if _compute_checksum(path.read_bytes()) == checksum:
            return read_model(path)
    raise InputError(
        f"the file needs the model {checksum.hex()}, which is not installed; a newer imgcompress may include it"
    )
