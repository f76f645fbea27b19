from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import tifffile

import imgcompress as ic
from imgcompress.cli import run_cli
from imgcompress.utils.limits import MAX_PIXELS
from imgcompress.viewer.server import ViewerServer
from tests.helpers.descriptions import encode_photo, make_exif, make_xmp
from tests.viewer.helpers import HOSTILE_CAPTION, HOSTILE_NAME, STACK_FRAME_COUNT, Client


@pytest.fixture(scope="session")
def originals(tmp_path_factory, photo):
    """A directory with photos, a stack whose frame i is a ramp plus 1000 * i, and other files."""
    directory = tmp_path_factory.mktemp("originals") / "family"
    (directory / "2009").mkdir(parents=True)
    exif = make_exif(date="2009:07:14 16:05:09", model="Camera X", latitude=48.0)
    xmp = make_xmp("Grandmother at the lake", ["Köln"])
    (directory / "2009/IMG_2.jpg").write_bytes(encode_photo(photo, exif=exif, xmp=xmp, comment="private") + b"trailer")
    (directory / "2009/IMG_1.jpg").write_bytes(encode_photo(photo[:90], exif=make_exif(date="2009:08:01 09:00:00")))
    (directory / HOSTILE_NAME).write_bytes(encode_photo(photo[:60, :80], exif=make_exif(caption=HOSTILE_CAPTION)))
    (directory / "notes.html").write_text("<script>alert(1)</script>")
    stack = np.arange(40 * 25).reshape(40, 25) + 1000 * np.arange(STACK_FRAME_COUNT)[:, None, None]
    tifffile.imwrite(directory / "stack.tif", stack.astype(np.uint16), metadata={"axes": "ZYX"})
    return directory


@pytest.fixture(scope="session")
def archive(tmp_path_factory, originals, small_photo):
    """The archive of `originals`, with an additional svd file and a damaged file. Tests must not modify it."""
    output_directory = tmp_path_factory.mktemp("archive")
    assert run_cli(["compress", str(originals), "-o", str(output_directory), "--copy-others", "-j1", "--quiet"]) == 0
    directory = output_directory / "family"
    (directory / "svd.lrk").write_bytes(ic.approximate(small_photo, "svd", rank=20).data)
    (directory / "damaged.jpg.lrk").write_bytes((directory / "2009/IMG_2.jpg.lrk").read_bytes()[:-1000])
    return directory


@pytest.fixture(scope="module")
def server(archive):
    with ViewerServer(archive, 0, MAX_PIXELS) as viewer_server:
        yield viewer_server


@pytest.fixture(scope="module")
def client(server):
    return Client(server.url)


@pytest.fixture
def start_server():
    """A function that serves a path until the end of the test, and returns the server."""
    with ExitStack() as exit_stack:
        yield lambda path, max_pixels=MAX_PIXELS: exit_stack.enter_context(ViewerServer(Path(path), 0, max_pixels))


@pytest.fixture
def serve_path(start_server):
    """Like `start_server`, but the function returns a client."""
    return lambda *arguments: Client(start_server(*arguments).url)
