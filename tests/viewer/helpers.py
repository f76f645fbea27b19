"""An HTTP client for the viewer's server."""

import io
import json
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlsplit

import numpy as np
from PIL import Image

HOSTILE_CAPTION = "<img src=x onerror=alert(1)>"
HOSTILE_NAME = '<b onclick="x">&amp;.jpg'
STACK_FRAME_COUNT = 6


class Response(NamedTuple):
    status: int
    headers: object
    body: bytes

    @property
    def pixels(self):
        assert self.status == 200, self.body
        return np.asarray(Image.open(io.BytesIO(self.body)))

    @property
    def json(self):
        assert self.status == 200, self.body
        return json.loads(self.body)


class Client:
    """Sends requests to the server at `url`, without normalizing their paths."""

    def __init__(self, url):
        self.port = urlsplit(url).port
        self.prefix = urlsplit(url).path
        self.files = self.request_path("catalog").json["files"]
        self.ids_by_name = {file["name"]: file["id"] for file in self.files}

    def send_request(self, target, method="GET", **headers):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, target, headers=headers)
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())
        finally:
            connection.close()

    def request_path(self, path, **headers):
        return self.send_request(self.prefix + path, **headers)

    def request_file(self, name, endpoint):
        return self.request_path(f"files/{self.ids_by_name[name]}/{endpoint}")


def compute_mean_error(pixels, expected_pixels):
    assert pixels.shape == np.shape(expected_pixels)
    return np.abs(pixels.astype(float) - expected_pixels).mean()
