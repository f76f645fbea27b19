"""The import structure: layer order, absence of cycles, and the modules that each entry point loads."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import imgcompress

PACKAGE_DIRECTORY = Path(imgcompress.__file__).parent
STORED_DIRECTORY = Path(__file__).parent / "stored"

# A package imports only from earlier layers.
LAYERS = [
    {"exceptions"},
    {"utils"},
    {"options"},
    {"backends", "image", "zarr_quantization"},
    {"io", "lrk", "metrics"},
    {"codecs", "templates", "estimators"},
    {"pipeline"},
    {"analysis"},
    {"report"},
    {"api", "batch", "pillow_plugin"},
    {"viewer"},
    {"__init__"},
    {"cli", "zarr_codec"},
    {"__main__"},
]
LAYER_INDEX_BY_PACKAGE = {package: index for index, packages in enumerate(LAYERS) for package in packages}


def get_module_name(path):
    module_name = ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts)
    return module_name.removesuffix(".__init__")


SYNTAX_TREES = {
    get_module_name(path): ast.parse(path.read_text(encoding="utf-8")) for path in PACKAGE_DIRECTORY.rglob("*.py")
}


def get_top_level_package(module_name):
    """Return "io" for "imgcompress.io.png", and "__init__" for "imgcompress"."""
    return [*module_name.split("."), "__init__"][1]


def list_imported_modules(syntax_tree):
    """Return all imported modules, including the imports inside functions and under TYPE_CHECKING."""
    module_names = set()
    for node in ast.walk(syntax_tree):
        if isinstance(node, ast.Import):
            module_names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"line {node.lineno} has a relative import"
            for alias in node.names:
                submodule_name = f"{node.module}.{alias.name}"
                module_names.add(submodule_name if submodule_name in SYNTAX_TREES else node.module)
    return module_names


def list_lazily_loaded_modules(syntax_tree):
    """Return the modules that a registry references by a "module" or "module:function" string."""
    strings = [node.value for node in ast.walk(syntax_tree) if isinstance(node, ast.Constant)]
    return {string.partition(":")[0] for string in strings if str(string).startswith("imgcompress.")}


@pytest.fixture(scope="module")
def import_graph():
    """The imgcompress modules that each module imports or lazily loads."""
    return {
        module_name: (list_imported_modules(tree) | list_lazily_loaded_modules(tree)) & SYNTAX_TREES.keys()
        for module_name, tree in SYNTAX_TREES.items()
    }


def list_loaded_modules(code):
    """Run `code` in a new interpreter, and return the names in its `sys.modules`."""
    script = f"import sys\n{code}\nprint(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return set(process.stdout.split())


def test_packages_import_only_from_lower_layers(import_graph):
    for module_name, imported_names in import_graph.items():
        package = get_top_level_package(module_name)
        for imported_package in set(map(get_top_level_package, imported_names)) - {package}:
            is_lower_layer = LAYER_INDEX_BY_PACKAGE[imported_package] < LAYER_INDEX_BY_PACKAGE[package]
            assert is_lower_layer, f"{module_name} imports {imported_package}"


def test_modules_have_no_import_cycle(import_graph):
    sorted_modules = list(TopologicalSorter(import_graph).static_order())  # Raises CycleError with the cycle.

    assert len(sorted_modules) == len(SYNTAX_TREES)


def test_subpackages_have_no_import_cycle(import_graph):
    """A subpackage such as codecs.patch is one node, so that two codecs cannot depend on each other."""

    def get_subpackage(module_name):
        return ".".join(module_name.split(".")[:3])

    subpackage_graph = {get_subpackage(module_name): set() for module_name in import_graph}
    for module_name, imported_names in import_graph.items():
        subpackage = get_subpackage(module_name)
        subpackage_graph[subpackage] |= set(map(get_subpackage, imported_names)) - {subpackage}

    sorted_subpackages = list(TopologicalSorter(subpackage_graph).static_order())  # Raises CycleError with the cycle.

    assert len(sorted_subpackages) == len(subpackage_graph)


def test_estimators_import_no_image_code(import_graph):
    imported_packages = set(map(get_top_level_package, import_graph["imgcompress.estimators"]))

    assert imported_packages <= {"backends", "options", "utils", "exceptions"}


def test_only_format_modules_import_image_libraries():
    image_libraries = {"PIL", "imagecodecs", "tifffile", "netpbmfile", "pillow_heif", "OpenEXR"}
    image_libraries |= {"astropy", "nibabel", "pydicom"}
    # api.inputs imports Pillow's image class for a type annotation.
    allowed_prefixes = ("io.", "templates.", "codecs.external.", "pillow_plugin", "api.inputs")

    for module_name, tree in SYNTAX_TREES.items():
        if not module_name.removeprefix("imgcompress.").startswith(allowed_prefixes):
            libraries = {name.partition(".")[0] for name in list_imported_modules(tree)}
            assert libraries.isdisjoint(image_libraries), module_name


def test_only_cli_prints_or_exits():
    printing_packages = {
        get_top_level_package(module_name)
        for module_name, tree in SYNTAX_TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("print", "click.echo", "sys.exit")
    }

    assert printing_packages == {"cli"}


def test_help_does_not_load_numpy():
    modules = list_loaded_modules(
        "from imgcompress.cli import run_cli\nrun_cli(['--help'])\nrun_cli(['svd', '--help'])"
    )

    assert "click" in modules
    assert modules.isdisjoint({"numpy", "PIL", "rich", "aiohttp"})


def test_decoding_does_not_load_solvers_or_other_codecs():
    modules = list_loaded_modules(
        f"import imgcompress as ic\nic.decompress({str(STORED_DIRECTORY / 'svd-planes.lrk')!r})"
    )

    assert "imgcompress.codecs.lowrank.decoder" in modules
    assert "imgcompress.backends.solver" not in modules
    assert "imgcompress.codecs.patch" not in modules


def test_svd_command_does_not_load_large_libraries(working_directory):
    modules = list_loaded_modules(
        "from imgcompress.cli import run_cli\nrun_cli(['svd', 'small.png', '-r', '5', '--quiet'])"
    )

    assert "imgcompress.backends.solver" in modules
    assert modules.isdisjoint({"scipy", "skimage", "sklearn", "matplotlib", "numba", "aiohttp", "pillow_heif"})
