"""The response times of `imgcompress view` in Chromium, for archives of 10,000 large photos."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks.measurement import format_duration, list_image_paths, measure_module, print_table

_PHOTO_COUNT = 10_000
_PHOTOS_PER_DIRECTORY = 100
_OPENED_PHOTO_COUNT = 3
_VIEWPORT = {"width": 1920, "height": 1080}
_TIMEOUT_MILLISECONDS = 120_000
_POLL_MILLISECONDS = 20
_CHROMIUM_ARGUMENTS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
# --strip removes the EXIF thumbnail.
_OPTIONS_BY_ARCHIVE = {
    "Lossless": [],
    "`--photo-quality 85`": ["--photo-quality", "85"],
    "Lossless, no EXIF thumbnails": ["--strip"],
    "`--photo-quality 85`, no EXIF thumbnails": ["--photo-quality", "85", "--strip"],
}
_HEADINGS = (
    "Archive",
    "Server start",
    "Grid",
    "Thumbnails",
    "Sharp",
    "Opened photo",
    "Scroll frame: median, 99th percentile",
    "Server memory",
)

_HAS_TILE_STATES_SCRIPT = """states => [...document.querySelectorAll(".tile")]
    .filter(tile => tile.getBoundingClientRect().top < innerHeight)
    .every(tile => states.includes(tile.dataset.state))"""
_SCROLL_SCRIPT = """async () => {
    const intervals = [];
    let previousTime = await new Promise(requestAnimationFrame);
    while (intervals.length < 240) {
        document.getElementById("scroller").scrollTop += 60;
        const time = await new Promise(requestAnimationFrame);
        intervals.push((time - previousTime) / 1000);
        previousTime = time;
    }
    return intervals;
}"""


def create_archive(photo_paths: list[Path], options: list[str], directory: Path) -> Path:
    """Compress the photos, and return a directory tree of hard links to the results."""
    result_directory = directory / "results"
    measure_module("imgcompress", "compress", *photo_paths, *options, "-o", result_directory, repeat_count=1)
    result_paths = sorted(result_directory.glob("*.lrk"))
    for index in range(_PHOTO_COUNT):
        path = directory / "archive" / f"album{index // _PHOTOS_PER_DIRECTORY}" / f"IMG_{index}.jpg.lrk"
        path.parent.mkdir(parents=True, exist_ok=True)
        os.link(result_paths[index % len(result_paths)], path)
    return directory / "archive"


def measure_first_screen(page: Page, url: str) -> list[float]:
    """Return the seconds until the visible tiles exist, have an image, and have their final image."""
    start_time = time.perf_counter()
    page.goto(url, wait_until="commit")
    page.wait_for_function("() => document.querySelector('.tile')", polling=_POLL_MILLISECONDS)
    durations = [time.perf_counter() - start_time]
    for states in (["draft", "complete"], ["complete"]):
        page.wait_for_function(_HAS_TILE_STATES_SCRIPT, arg=states, polling=_POLL_MILLISECONDS)
        durations.append(time.perf_counter() - start_time)
    return durations


def measure_opening_seconds(page: Page, position: float) -> float:
    """Open a photo at the relative `position` in the grid, while the thumbnails around it are loading."""
    page.evaluate("position => { scroller.scrollTop = position * scroller.scrollHeight; }", position)
    page.wait_for_timeout(200)
    start_time = time.perf_counter()
    page.evaluate("document.querySelectorAll('.tile')[15].click()")
    page.wait_for_function("() => document.getElementById('image')", polling=_POLL_MILLISECONDS)
    elapsed_seconds = time.perf_counter() - start_time
    page.keyboard.press("Escape")
    page.wait_for_function("() => !location.hash", polling=_POLL_MILLISECONDS)
    return elapsed_seconds


def measure_archive(browser: Browser, archive: Path) -> list[str]:
    """Return the cells of one row, from a new server and a new page."""
    page = browser.new_page(viewport=_VIEWPORT)
    page.set_default_timeout(_TIMEOUT_MILLISECONDS)
    command = [sys.executable, "-m", "imgcompress", "view", str(archive), "--no-browser"]
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            durations = [time.perf_counter() - start_time, *measure_first_screen(page, url)]
            frame_intervals = page.evaluate(_SCROLL_SCRIPT)
            positions = [(index + 1) / (_OPENED_PHOTO_COUNT + 1) for index in range(_OPENED_PHOTO_COUNT)]
            durations.append(max(measure_opening_seconds(page, position) for position in positions))
            resident_bytes = psutil.Process(server.pid).memory_info().rss
        finally:
            server.terminate()
            page.close()
    frame_seconds = (statistics.median(frame_intervals), statistics.quantiles(frame_intervals, n=100)[-1])
    scroll_text = ", ".join(map(format_duration, frame_seconds))
    return [*map(format_duration, durations), scroll_text, f"{resident_bytes / 1e6:.0f} MB"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo_directory", type=Path, help="A directory of 12-megapixel camera JPEG files.")
    photo_paths = list_image_paths(parser.parse_args().photo_directory)

    def measure_row(browser: Browser, name: str) -> list[str]:
        with tempfile.TemporaryDirectory() as directory:
            archive = create_archive(photo_paths, _OPTIONS_BY_ARCHIVE[name], Path(directory))
            return [name, *measure_archive(browser, archive)]

    with sync_playwright() as playwright:
        executable_path = shutil.which("chromium") or shutil.which("chromium-browser")
        browser = playwright.chromium.launch(executable_path=executable_path, args=_CHROMIUM_ARGUMENTS)
        print_table(_HEADINGS, (measure_row(browser, name) for name in _OPTIONS_BY_ARCHIVE))


if __name__ == "__main__":
    main()
