"""Chromium, for the tests of pages."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
LAPTOP_VIEWPORT = {"width": 1366, "height": 660}
PHONE_VIEWPORT = {"width": 360, "height": 700}


@contextmanager
def launch_chromium():
    if not CHROMIUM_PATH:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=CHROMIUM_ARGUMENTS)
