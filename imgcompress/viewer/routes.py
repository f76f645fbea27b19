"""The HTTP endpoints. Handlers run on the event loop, and all file access and decoding runs on threads."""

import asyncio
import json
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import resources
from pathlib import PurePath
from typing import TypeVar
from urllib.parse import quote

from aiohttp import BufferedReaderPayload, hdrs, web
from aiohttp.typedefs import Handler

from imgcompress.exceptions import ImgcompressError, UsageError
from imgcompress.report.formatting import escape_control_characters
from imgcompress.utils.parallel import limit_threads
from imgcompress.utils.resources import get_cpu_count
from imgcompress.utils.units import parse_integer, parse_number
from imgcompress.viewer.catalog import Catalog, CatalogEntry
from imgcompress.viewer.details import DescriptionIndex, export_catalog, export_details
from imgcompress.viewer.display import Contrast
from imgcompress.viewer.downloads import open_original
from imgcompress.viewer.renderer import THUMBNAIL_SIZE, EncodedImage, FrameRequest, Renderer

ResultT = TypeVar("ResultT")

_DEFAULT_FRAME_SIZE = 2048
_MAX_FRAME_SIZE = 16384  # Browsers do not display larger images reliably.
_MAX_THUMBNAIL_THREAD_COUNT = 4  # The page requests at most this many thumbnails at a time.
_FRAME_THREAD_COUNT = 2
_INDEX_THREAD_COUNT = 2
_STATIC_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Routes:
    """The handlers for one catalog. Each kind of work has its own threads, so thumbnails never delay an opened file."""

    def __init__(self, catalog: Catalog, max_pixels: int) -> None:
        self._catalog = catalog
        self._renderer = Renderer(max_pixels)
        self._descriptions = DescriptionIndex(catalog, max_pixels)
        self._thumbnail_pool = ThreadPoolExecutor(min(get_cpu_count(), _MAX_THUMBNAIL_THREAD_COUNT))
        self._frame_pool = ThreadPoolExecutor(_FRAME_THREAD_COUNT)
        self._index_pool = ThreadPoolExecutor(_INDEX_THREAD_COUNT)
        self._download_pool = ThreadPoolExecutor(1)

    def list_routes(self, prefix: str) -> list[web.RouteDef]:
        """Return the routes, whose paths start with `prefix`."""
        handlers_by_path: dict[str, Handler] = {
            "catalog": self._send_catalog,
            "descriptions": self._send_descriptions,
            "files/{id}/thumbnail": self._send_thumbnail,
            "files/{id}/details": self._send_details,
            "files/{id}/frame": self._send_frame,
            "files/{id}/contrast": self._send_contrast,
            "files/{id}/jpeg": self._send_jpeg,
            "files/{id}/original": self._send_original,
        }
        for file in resources.files("imgcompress.viewer").joinpath("static").iterdir():
            if content_type := _STATIC_CONTENT_TYPES.get(PurePath(file.name).suffix):
                path = "" if file.name == "index.html" else file.name
                handlers_by_path[path] = partial(_send_static_file, file.read_bytes(), content_type)
        return [web.get(prefix + path, handler, allow_head=False) for path, handler in handlers_by_path.items()]

    def shut_down_threads(self) -> None:
        for pool in (self._thumbnail_pool, self._frame_pool, self._index_pool, self._download_pool):
            pool.shutdown(wait=False, cancel_futures=True)

    async def _send_catalog(self, _request: web.Request) -> web.Response:
        text = await _run_on_pool(self._index_pool, lambda: json.dumps(export_catalog(self._catalog)))
        return web.json_response(text=text)

    async def _send_descriptions(self, request: web.Request) -> web.Response:
        export_descriptions = partial(self._descriptions.export_descriptions, request.query.get("ids", "").split(","))
        return web.json_response(await _run_on_pool(self._index_pool, export_descriptions))

    async def _send_thumbnail(self, request: web.Request) -> web.Response:
        min_size = parse_integer("min_size", request.query.get("min_size", THUMBNAIL_SIZE), 0)
        render = partial(self._renderer.render_thumbnail, min_size=min_size)
        return _create_image_response(await self._process_entry(request, self._thumbnail_pool, render))

    async def _send_details(self, request: web.Request) -> web.Response:
        export = partial(export_details, renderer=self._renderer)
        return web.json_response(await self._process_entry(request, self._frame_pool, export))

    async def _send_frame(self, request: web.Request) -> web.Response:
        render = partial(self._renderer.render_frame, request=_parse_frame_request(request.query))
        return _create_image_response(await self._process_entry(request, self._frame_pool, render))

    async def _send_contrast(self, request: web.Request) -> web.Response:
        compute = partial(self._renderer.compute_frame_contrast, request=_parse_frame_request(request.query))
        contrast = await self._process_entry(request, self._frame_pool, compute)
        return web.json_response(contrast._asdict())

    async def _send_jpeg(self, request: web.Request) -> web.Response:
        frame_request = _parse_frame_request(request.query)

        def render_jpeg(entry: CatalogEntry) -> web.Response:
            data = self._renderer.render_shareable_jpeg(entry, frame_request)
            frame_tag = f"-frame{frame_request.frame_index + 1}" if "frame" in request.query else ""
            name = f"{PurePath(entry.original_name).stem}{frame_tag}-resized.jpg"
            return web.Response(body=data, content_type="image/jpeg", headers=_create_attachment_headers(name))

        return await self._process_entry(request, self._frame_pool, render_jpeg)

    async def _send_original(self, request: web.Request) -> web.Response:
        open_entry = partial(open_original, max_pixels=self._renderer.max_pixels)
        download = await self._process_entry(request, self._download_pool, open_entry)
        # With this content type, a browser never executes an HTML or SVG file of the archive. aiohttp closes the file.
        # The constant `filename` prevents it from encoding the path, which need not be valid UTF-8.
        payload = BufferedReaderPayload(download.file, filename="download", content_type="application/octet-stream")
        return web.Response(body=payload, headers=_create_attachment_headers(download.name))

    async def _process_entry(
        self, request: web.Request, pool: ThreadPoolExecutor, process: Callable[[CatalogEntry], ResultT]
    ) -> ResultT:
        """Call `process` with the file of `request` on a thread of `pool`."""

        def resolve_and_process() -> ResultT:
            entry = self._catalog.resolve_entry(request.match_info["id"])
            if entry is None:
                raise web.HTTPNotFound(text="the file is no longer in the archive; reload the page")
            # Thumbnails are already decoded in parallel.
            with limit_threads(1 if pool is self._thumbnail_pool else None):
                return process(entry)

        return await _run_on_pool(pool, resolve_and_process)


@web.middleware
async def translate_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Respond to an invalid parameter or an invalid file with a one-line message, which the page displays."""
    try:
        return await handler(request)
    except UsageError as error:
        raise web.HTTPBadRequest(text=escape_control_characters(error)) from None
    except ImgcompressError as error:
        raise web.HTTPUnprocessableEntity(text=escape_control_characters(error)) from None
    except MemoryError:
        raise web.HTTPInsufficientStorage(text="not enough memory to decode the file") from None
    except OSError as error:  # The temporary directory is full or is not writable.
        raise web.HTTPInsufficientStorage(text=f"the file cannot be restored: {error.strerror}") from None


async def _run_on_pool(pool: ThreadPoolExecutor, function: Callable[[], ResultT]) -> ResultT:
    """Call `function` on a thread. If the client disconnects while the call is queued, it is canceled."""
    return await asyncio.get_running_loop().run_in_executor(pool, function)


async def _send_static_file(data: bytes, content_type: str, _request: web.Request) -> web.Response:
    return web.Response(body=data, content_type=content_type, charset="utf-8")


def _parse_frame_request(query: Mapping[str, str]) -> FrameRequest:
    contrast = Contrast(parse_number("black", query.get("black", 0)), parse_number("white", query.get("white", 1)))
    if not 0 <= contrast.black < contrast.white <= 1:
        raise UsageError(f"black is {contrast.black} and white is {contrast.white}; expected 0 <= black < white <= 1")
    return FrameRequest(
        max_size=min(parse_integer("size", query.get("size", _DEFAULT_FRAME_SIZE), 1), _MAX_FRAME_SIZE),
        frame_index=parse_integer("frame", query.get("frame", 0), 0),
        rank=parse_integer("rank", query["rank"], 1) if "rank" in query else None,
        band_index=parse_integer("band", query["band"], 0) if "band" in query else None,
        contrast=contrast,
    )


def _create_image_response(image: EncodedImage) -> web.Response:
    headers = {"X-Draft": "true"} if image.draft_size else {}
    return web.Response(body=image.data, content_type=image.content_type, headers=headers)


def _create_attachment_headers(name: str) -> dict[str, str]:
    """Return the header that saves a response as `name`, which is percent-encoded as in RFC 8187."""
    encoded_name = quote(escape_control_characters(name), safe="")
    return {hdrs.CONTENT_DISPOSITION: f"attachment; filename*=UTF-8''{encoded_name}"}
