"""Checks that the examples and links of the README and the docs are valid, and that the docs cover the CLI."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest

from imgcompress.cli.application import cli

REPOSITORY_ROOT = Path(__file__).parent.parent
README_PATH = REPOSITORY_ROOT / "README.md"
PAGE_PATHS = [README_PATH, *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
# These commands install, test, benchmark or train the project. `make` and `pipx` would invoke this test recursively.
SKIPPED_COMMAND_PREFIXES = ("make ", "pipx ", "python -m benchmarks", "python -m training")
DASK_DEFAULT_PORT = "8786"
COMMAND_TIMEOUT_SECONDS = 300
DECIMAL_PATTERN = re.compile(r"\d+\.\d+")

parametrize_by_page = pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda page_path: page_path.name)


def extract_code_blocks(page_path, language):
    """Return the contents of the fenced code blocks of a Markdown page that are marked with `language`."""
    return re.findall(rf"^```{language}\n(.*?)^```", page_path.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def list_heading_anchors(page_path):
    """Return the anchors that GitHub generates for the headings of a Markdown page."""
    headings = re.findall(r"^#+ (.*)", page_path.read_text(encoding="utf-8"), re.MULTILINE)
    unpunctuated_headings = [re.sub(r"[^\w -]", "", heading) for heading in headings]
    return [heading.lower().replace(" ", "-") for heading in unpunctuated_headings]


def extract_decimals(text):
    return [float(decimal) for decimal in DECIMAL_PATTERN.findall(text)]


def find_unused_port():
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        _, port = server_socket.getsockname()
    return port


def execute_command(arguments, directory):
    """Execute a command, assert that it succeeds, and return its stdout. Its background processes are killed."""
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": search_path, "COLUMNS": "80"}
    stdout_path = directory / "stdout"
    stderr_path = directory / "stderr"
    with stdout_path.open("w") as stdout, stderr_path.open("w") as stderr:
        process = subprocess.Popen(
            arguments, stdout=stdout, stderr=stderr, cwd=directory, env=environment, start_new_session=True
        )
        try:
            exit_code = process.wait(COMMAND_TIMEOUT_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert exit_code == 0, stderr_path.read_text()
    return stdout_path.read_text()


@pytest.fixture
def example_directory(tmp_path):
    """A temporary directory with a copy of sample_images/, which the examples read."""
    shutil.copytree(REPOSITORY_ROOT / "sample_images", tmp_path / "sample_images")
    return tmp_path


@parametrize_by_page
def test_code_examples_succeed(page_path, example_directory):
    languages = set(re.findall(r"^```(\w+)", page_path.read_text(encoding="utf-8"), re.MULTILINE))
    assert languages <= {"sh", "python", "text", "console"}
    shell_lines = [line for block in extract_code_blocks(page_path, "sh") for line in block.splitlines()]
    shell_script = "\n".join(line for line in shell_lines if not line.startswith(SKIPPED_COMMAND_PREFIXES))
    # Another process may be listening on `DASK_DEFAULT_PORT`.
    shell_script = shell_script.replace(DASK_DEFAULT_PORT, str(find_unused_port()))

    for python_script in extract_code_blocks(page_path, "python"):
        execute_command([sys.executable, "-W", "error::RuntimeWarning", "-c", python_script], example_directory)
    execute_command(["bash", "-e", "-o", "pipefail", "-c", shell_script], example_directory)


def test_readme_console_block_matches_actual_output(example_directory):
    (console_block,) = extract_code_blocks(README_PATH, "console")
    command, documented_output = console_block.split("\n", 1)

    actual_output = execute_command(["bash", "-c", command.removeprefix("$ ")], example_directory)

    # The last digits depend on the platform, so decimals are compared separately, with a tolerance.
    assert DECIMAL_PATTERN.sub("", actual_output).split() == DECIMAL_PATTERN.sub("", documented_output).split()
    assert extract_decimals(actual_output) == pytest.approx(extract_decimals(documented_output), rel=0.01)


@parametrize_by_page
def test_relative_links_resolve(page_path):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page_path.read_text(encoding="utf-8"))
    for relative_path, anchor in links:
        target_path = page_path.parent / relative_path if relative_path else page_path
        assert target_path.exists()
        if anchor:
            assert anchor in list_heading_anchors(target_path)


def test_usage_page_documents_every_command_and_option():
    usage_text = (REPOSITORY_ROOT / "docs" / "usage.md").read_text(encoding="utf-8")
    for command_name, command in cli.commands.items():
        assert f"`{command_name}`" in usage_text
        options = [parameter for parameter in command.params if parameter.param_type_name == "option"]
        for option in options:
            assert any(re.search(rf"{flag}\b", usage_text) for flag in option.opts), option.opts


def test_packaged_license_files_are_consistent_with_repository():
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    license_name, credits_name = project["license-files"]
    license_text = (REPOSITORY_ROOT / license_name).read_text(encoding="utf-8")
    credits_text = (REPOSITORY_ROOT / credits_name).read_text(encoding="utf-8")

    assert license_text.startswith(f"{project['license']} License")
    credited_paths = re.findall(r"`([^`]+)`", credits_text)
    assert credited_paths
    assert [path for path in credited_paths if not (REPOSITORY_ROOT / path).exists()] == []
