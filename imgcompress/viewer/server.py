"""The web server, which listens on the loopback interface only."""

import asyncio
import logging
import os
import socket
import threading
from pathlib import Path
from typing import Self

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from imgcompress.exceptions import ImgcompressError
from imgcompress.viewer.access import LOOPBACK_ADDRESS, AccessControl, add_security_headers
from imgcompress.viewer.catalog import Catalog
from imgcompress.viewer.routes import Routes, translate_errors

_SHUTDOWN_TIMEOUT_SECONDS = 0.1


def _is_server_fault(record: logging.LogRecord) -> bool:
    """Return whether `record` reports anything other than a malformed request, which any local program can send."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


_LOGGER = logging.getLogger(__name__)
_LOGGER.addFilter(_is_server_fault)


class ViewerServer:
    """A context manager that serves the viewer from a background thread.

    Parameters
    ----------
    path : Path
        The directory or the file to serve.
    port : int
        The TCP port, or 0 for any unused port.
    max_pixels : int
        The pixel limit of each file.

    Attributes
    ----------
    url : str
        The address of the page, including the token.
    launch_url : str
        An address that redirects to `url` only once.

    Raises
    ------
    ImgcompressError
        If `path` cannot be read, or if `port` is not available.
    """

    def __init__(self, path: Path, port: int, max_pixels: int) -> None:
        self._routes = Routes(Catalog(path), max_pixels)
        try:
            self._socket = socket.create_server((LOOPBACK_ADDRESS, port))
        except OSError as error:
            raise ImgcompressError(
                f"cannot listen on port {port}: {os.strerror(error.errno or 0)}; omit --port to use any unused port"
            ) from None
        _, self.port = self._socket.getsockname()
        access_control = AccessControl(self.port)
        self.url = f"http://{LOOPBACK_ADDRESS}:{self.port}/{access_control.token}/"
        self.launch_url = f"http://{LOOPBACK_ADDRESS}:{self.port}/{access_control.launch_token}/"

        application = web.Application(middlewares=[access_control.check_request, translate_errors])
        application.on_response_prepare.append(add_security_headers)
        application.add_routes(self._routes.list_routes(f"/{access_control.token}/"))
        self._runner = web.AppRunner(
            application,
            access_log=None,
            logger=_LOGGER,
            handler_cancellation=True,
            shutdown_timeout=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start_site(), self._loop).result()
        return self

    def __exit__(self, *exception_info: object) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._routes.shut_down_threads()

    async def _start_site(self) -> None:
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket).start()
