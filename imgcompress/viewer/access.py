"""Access control: the token, the Host header, and the response headers that confine the page."""

import secrets

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

LOOPBACK_ADDRESS = "127.0.0.1"

_HOST_NAMES = (LOOPBACK_ADDRESS, "localhost")
_DEFAULT_HTTP_PORT = 80
_TOKEN_BYTES = 24
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # Keeps the photos out of the disk cache of the browser.
}


class AccessControl:
    """Refuses every request that lacks the token or has another Host.

    The token is the first segment of each URL path. A cookie would also be sent to other ports of the same host.

    Attributes
    ----------
    token : str
        Valid until the server stops.
    launch_token : str
        Redirects to `token` once. Other users can read the command line of the browser, so it contains only this token.
    """

    def __init__(self, port: int) -> None:
        self.token = secrets.token_urlsafe(_TOKEN_BYTES)
        self.launch_token = secrets.token_urlsafe(_TOKEN_BYTES)
        self._is_launched = False
        self._hosts = {f"{name}:{port}" for name in _HOST_NAMES}
        if port == _DEFAULT_HTTP_PORT:
            self._hosts.update(_HOST_NAMES)

    @web.middleware
    async def check_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        # With DNS rebinding, the page of another site reaches this port, but sends the name of that site.
        if request.headers.get(hdrs.HOST, "").lower() not in self._hosts:
            raise web.HTTPForbidden(text=f"the Host header is invalid; expected {' or '.join(sorted(self._hosts))}")
        request_token, separator, _ = request.rel_url.raw_path.removeprefix("/").partition("/")
        is_valid = _is_same_token(request_token, self.token)
        if is_valid and separator:
            return await handler(request)
        if not is_valid:
            if self._is_launched or not _is_same_token(request_token, self.launch_token):
                raise web.HTTPForbidden(text="the token is missing or invalid; open the URL that `view` printed")
            self._is_launched = True
        raise web.HTTPFound(f"/{self.token}/")


async def add_security_headers(_request: web.Request, response: web.StreamResponse) -> None:
    """Add the headers that every response has."""
    response.headers.update(_SECURITY_HEADERS)


def _is_same_token(request_token: str, expected_token: str) -> bool:
    return request_token.isascii() and secrets.compare_digest(request_token, expected_token)
