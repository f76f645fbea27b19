"""Validation of a command's or a function's options. The command line and the Python API share it."""

from collections.abc import Callable, Mapping

from imgcompress.exceptions import UsageError
from imgcompress.options.methods import (
    COMPRESS_NAME,
    COMPRESS_TARGET_KINDS,
    DEFAULT_LOSS,
    DEFAULT_MAX_ITER,
    DEFAULT_TOL,
    LAYOUTS,
    LOSSES,
    MAX_PATCH_SIZE,
    METHODS,
    Method,
    parse_ranks,
)
from imgcompress.options.target import PER_SAMPLE_KINDS, RANK_KINDS, RANK_RULES, Target, TargetKind
from imgcompress.options.types import BasisInfo, EncodeOptions, FactorizationOptions, ReadOptions
from imgcompress.options.values import (
    parse_axis_letters,
    parse_boolean,
    parse_frame_size,
    parse_max_pixels,
    parse_nodata_text,
    parse_target,
)
from imgcompress.utils.units import parse_byte_count, parse_choice, parse_integer, parse_number

_MIN_MEMORY_BYTES = 1_000_000
DEFAULT_COMPARISON_RATIO = 30
DEFAULT_COMPARISON_RANK = 49  # As in Lee and Seung (1999).

INPUT_OPTION_NAMES = ("gray", "axes", "array", "nodata", "resize", "max_pixels")
_READ_OPTION_NAMES = {*INPUT_OPTION_NAMES, "strip"}

OptionValues = Mapping[str, object]
# Takes the value of `using`, the method and the pixel limit.
BasisLoader = Callable[[object, Method, int], BasisInfo]


def get_option_names(method_name: str) -> set[str]:
    """Return the keys that `parse_encode_options` accepts for a method or for "compress"."""
    if method_name == COMPRESS_NAME:
        return _READ_OPTION_NAMES | {kind.value for kind in COMPRESS_TARGET_KINDS}
    method = METHODS[method_name]
    target_names = {kind.value for kind in method.target_kinds if kind not in RANK_RULES}
    return _READ_OPTION_NAMES | target_names | {*method.option_names, "using"}


def parse_encode_options(
    method_name: str, values: OptionValues, *, keep_factors: bool = False, load_basis: BasisLoader | None = None
) -> EncodeOptions:
    """Validate the options of an encoding.

    Parameters
    ----------
    method_name : str
        A key of METHODS, or "compress".
    values : mapping
        The option values by name, as numbers or as command-line text. None marks an omitted option.
    keep_factors : bool, default False
        Whether results retain the unquantized factors.
    load_basis : callable, optional
        Loads the basis file of the option `using`. Required if `using` is present.

    Raises
    ------
    UsageError
        If an option is unknown or invalid, or conflicts with another.
    """
    method_name = parse_choice("method", method_name, (*METHODS, COMPRESS_NAME))
    provided_values = {name: value for name, value in values.items() if value is not None}
    option_names = get_option_names(method_name)
    if unknown_names := provided_values.keys() - option_names:
        raise UsageError(
            f"{method_name} has no option {min(unknown_names)!r}; expected one of {', '.join(sorted(option_names))}"
        )

    if method_name == COMPRESS_NAME:
        target = _parse_compress_target(provided_values)
        return EncodeOptions(target, _parse_read_options(provided_values, target, frames_first=False))

    method = METHODS[method_name]
    factorization = _parse_factorization_options(method, provided_values, keep_factors)
    if "using" in provided_values:
        assert load_basis is not None
        max_pixels = parse_max_pixels(provided_values.get("max_pixels"))
        basis = load_basis(provided_values["using"], method, max_pixels)
        factorization = _apply_basis(factorization, basis, provided_values)
        provided_values.setdefault("rank", basis.rank)
    targets = _parse_method_targets(method, provided_values)
    if factorization.standardize and targets[0].kind not in RANK_KINDS:
        raise UsageError(f"standardize requires a rank or a variance, not the target {targets[0].kind}")
    read_options = _parse_read_options(provided_values, targets[0], frames_first=factorization.layout == "images")
    read_options = read_options._replace(masks_only_spikes=True, physical=True)
    return EncodeOptions(targets[0], read_options, factorization).replace_targets(*targets)


def parse_spectrum_options(method_name: str | None, values: OptionValues) -> EncodeOptions:
    """Validate the options of `variance`. The default method is pca, or svd if the option `energy` is present."""
    has_energy = values.get("energy") is not None
    default_method_name = "svd" if has_energy else "pca"
    method_name = parse_choice("method", default_method_name if method_name is None else method_name, ("pca", "svd"))
    if has_energy and method_name != "svd":
        raise UsageError(f"energy {values['energy']} requires the method svd; for {method_name}, specify a variance")
    return parse_encode_options(method_name, values)


def parse_comparison_options(values: OptionValues) -> EncodeOptions:
    """Validate the options of `compare`.

    Metadata is stripped, because the reference codecs store none. With a rank or the layout "images", the result has
    the factorization options of vq, and the comparison substitutes each method in turn.
    """
    provided_values = {name: value for name, value in values.items() if value is not None}
    provided_values["strip"] = True
    has_target = not provided_values.keys().isdisjoint({"rank", "size", "ratio"})

    if provided_values.keys().isdisjoint({"layout", "rank"}):
        if not has_target:
            provided_values["ratio"] = DEFAULT_COMPARISON_RATIO
        return parse_encode_options(COMPRESS_NAME, provided_values)

    layout = parse_choice("layout", provided_values.setdefault("layout", "planes"), LAYOUTS)
    if layout != "images" and "rank" not in provided_values:
        raise UsageError(f"layout {layout} requires a rank; at one size, each method has its default layout")
    if layout == "patches":
        provided_values["patch"] = METHODS["svd"].default_patch_size
    if not has_target:
        provided_values["rank"] = DEFAULT_COMPARISON_RANK
    options = parse_encode_options("vq", provided_values, keep_factors=True)
    if len(options.targets) > 1:
        raise UsageError(f"compare takes one rank, not {len(options.targets)}")
    return options


def _parse_read_options(values: OptionValues, target: Target, *, frames_first: bool) -> ReadOptions:
    return ReadOptions(
        axes=parse_axis_letters(values["axes"]) if "axes" in values else "",
        array=str(values.get("array", "")),
        nodata=parse_nodata_text(values["nodata"]) if "nodata" in values else "",
        resize=parse_frame_size(values["resize"]) if "resize" in values else None,
        max_pixels=parse_max_pixels(values.get("max_pixels")),
        gray=bool(values.get("gray")),
        strip=bool(values.get("strip")),
        frames_first=frames_first,
        preserve_transparent_color=target.kind in PER_SAMPLE_KINDS,
        is_lossy=target.kind not in (TargetKind.LOSSLESS, TargetKind.PHOTO_QUALITY),
    )


def _parse_factorization_options(method: Method, values: OptionValues, keep_factors: bool) -> FactorizationOptions:
    layout = parse_choice("layout", values.get("layout", method.default_layout), LAYOUTS)
    patch_size = parse_integer("patch", values.get("patch", method.default_patch_size), 1)
    if "patch" in values and layout != "patches":
        raise UsageError(f"patch {patch_size} requires the layout patches, not {layout}")
    if patch_size > MAX_PATCH_SIZE:
        raise UsageError(f"patch must be at most {MAX_PATCH_SIZE}, not {patch_size}")
    tol = parse_number("tol", values.get("tol", DEFAULT_TOL))
    if tol < 0:
        raise UsageError(f"tol must be at least 0, not {tol:g}")
    return FactorizationOptions(
        method=method,
        layout=layout,
        patch_size=patch_size,
        standardize=parse_boolean("standardize", values.get("standardize", False)),
        max_memory_bytes=_parse_max_memory(values["max_memory"]) if "max_memory" in values else None,
        seed=parse_integer("seed", values.get("seed", 0), 0),
        loss=parse_choice("loss", values.get("loss", DEFAULT_LOSS), LOSSES),
        max_iter=parse_integer("max-iter", values.get("max_iter", DEFAULT_MAX_ITER), 0),
        tol=tol,
        keep_factors=keep_factors,
    )


def _parse_max_memory(value: object) -> int:
    max_memory_bytes = parse_byte_count("max-memory", value)
    if max_memory_bytes < _MIN_MEMORY_BYTES:
        raise UsageError(f"max-memory must be at least 1MB and needs a unit, such as 2GB, not {value}")
    return max_memory_bytes


def _apply_basis(factorization: FactorizationOptions, basis: BasisInfo, values: OptionValues) -> FactorizationOptions:
    """Return the options that `basis` determines, and reject provided values that conflict with it."""
    method = factorization.method
    loss = basis.loss or factorization.loss
    is_compatible = {
        "layout": factorization.layout == basis.layout_name,
        "patch": factorization.patch_size == basis.patch_size,
        "loss": factorization.loss == loss,
        "rank": method.is_truncatable,
        "max_memory": True,
    }
    for name in sorted(values.keys() & {*method.target_kinds, *method.option_names}):
        if not is_compatible.get(name):
            option_name = name.replace("_", "-")
            raise UsageError(f"the basis determines {option_name}, so omit {option_name} {values[name]}")
    if "rank" in values and any(target.kind != TargetKind.RANK for target in parse_ranks(method, values["rank"])):
        raise UsageError(f"with a basis, rank must be a component count, not {values['rank']}")
    return factorization._replace(basis=basis, layout=basis.layout_name, patch_size=basis.patch_size, loss=loss)


def _parse_compress_target(values: OptionValues) -> Target:
    kind = _find_target_kind(COMPRESS_TARGET_KINDS, values)
    if kind is None:
        return Target(TargetKind.LOSSLESS)
    return parse_target(kind, values[kind])


def _parse_method_targets(method: Method, values: OptionValues) -> tuple[Target, ...]:
    kind = _find_target_kind(method.target_kinds, values)
    if kind is None:
        return (method.default_target,)
    if kind == TargetKind.RANK:
        return parse_ranks(method, values[kind])
    return (parse_target(kind, values[kind]),)


def _find_target_kind(supported_kinds: tuple[TargetKind, ...], values: OptionValues) -> TargetKind | None:
    """Return the kind of the one target in `values`, or None if there is no target."""
    kinds = [kind for kind in supported_kinds if kind in values]
    if TargetKind.LOSSLESS in kinds and not parse_boolean("lossless", values["lossless"]):
        kinds.remove(TargetKind.LOSSLESS)
    if len(kinds) > 1:
        raise UsageError(f"specify one target, not {' and '.join(kinds).replace('_', '-')}")
    return kinds[0] if kinds else None
