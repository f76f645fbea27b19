"""Tests of the slider page in Chromium and Firefox."""

import html
import shutil
import socket

import numpy as np
import pytest
from marionette_driver.marionette import Marionette
from PIL import Image
from skimage.transform import downscale_local_mean

import imgcompress as ic
from imgcompress.image.metadata import Metadata
from imgcompress.io.color import convert_rgb_to_srgb
from imgcompress.report import slider, slider_images
from tests.helpers.browser import LAPTOP_VIEWPORT, PHONE_VIEWPORT, launch_chromium
from tests.helpers.image_files import make_adobe_rgb_profile

FIREFOX_PATH = shutil.which("firefox-esr") or shutil.which("firefox")
READ_CANVAS_SCRIPT = """canvas => [
    canvas.height,
    canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.join(),
]"""
METRICS_FIT_SCRIPT = "[...document.querySelectorAll('#metrics dd')].every(cell => cell.scrollWidth <= cell.clientWidth)"
# Returns the texts that leave the viewport or their metric cell, or that overlap another text.
FIND_LAYOUT_FAULTS_SCRIPT = """() => {
    const viewportWidth = document.documentElement.clientWidth;
    const faults = document.documentElement.scrollWidth > viewportWidth ? ["the page scrolls sideways"] : [];
    const boxes = [];
    const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
        const node = walker.currentNode;
        if (!node.data.trim() || node.parentElement.closest("svg")) continue;
        const range = document.createRange();
        range.selectNode(node);
        for (const box of range.getClientRects()) boxes.push([box, node]);
    }
    for (const element of document.querySelectorAll("input, canvas, svg")) {
        boxes.push([element.getBoundingClientRect(), element]);
    }
    for (const [index, [box, node]] of boxes.entries()) {
        const name = node.data ?? node.id;
        if (box.left < 0 || box.right > viewportWidth) faults.push(`${name} leaves the viewport`);
        for (const [otherBox, otherNode] of boxes.slice(0, index)) {
            const width = Math.min(box.right, otherBox.right) - Math.max(box.left, otherBox.left);
            const height = Math.min(box.bottom, otherBox.bottom) - Math.max(box.top, otherBox.top);
            if (node !== otherNode && width > 1 && height > 1) {
                faults.push(`${name} overlaps ${otherNode.data ?? otherNode.id}`);
            }
        }
    }
    return faults;
}"""
ENLARGE_TEXT_SCRIPT = "document.documentElement.style.fontSize = '200%'"
PHONE_WIDTHS = (320, 360, 390)
LAYOUT_TEST_RANKS = (1, 38, 333)
RGB_CHANNELS = slice(3)
ALPHA_CHANNEL = 3
SOLVER_TOLERANCE = 1e-4


@pytest.fixture(scope="module")
def chromium():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def firefox(tmp_path):
    """A Marionette session. Playwright supports only its own build of Firefox."""
    if not FIREFOX_PATH:
        pytest.skip("Firefox is not on the PATH")
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        _, unused_port = server_socket.getsockname()
    options = {"headless": True, "prefs": {"network.dns.disabled": True}, "gecko_log": str(tmp_path / "gecko.log")}
    driver = Marionette(bin=FIREFOX_PATH, port=unused_port, **options)
    try:
        driver.start_session()
        driver.timeout.implicit = 30
        yield driver
    finally:
        driver.cleanup()


@pytest.fixture
def page_url(working_directory):
    return (working_directory / "page.html").as_uri()


@pytest.fixture
def open_page(run_cli, page_url, chromium):
    """A function that generates a page and opens it. Teardown asserts no errors and no requests but `page_url`."""
    context = chromium.new_context()
    requested_urls = set()
    errors = []

    def record_console_error(message):
        if message.type == "error":
            errors.append(message.text)

    def generate_and_open_page(arguments, *literal_arguments, viewport=LAPTOP_VIEWPORT):
        result = run_cli(f"variance --html page.html {arguments}", *literal_arguments)
        assert result.exit_code == 0
        page = context.new_page()
        page.set_viewport_size(viewport)
        page.on("request", lambda request: requested_urls.add(request.url))
        page.on("console", record_console_error)
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(page_url)
        page.wait_for_selector("#slider:enabled")
        return page

    yield generate_and_open_page
    context.close()
    assert requested_urls == {page_url}
    assert errors == []


def parse_rgba(height, comma_separated_samples):
    return np.array(comma_separated_samples.split(","), int).reshape(height, -1, 4)


def read_canvas(page, selector, channels=RGB_CHANNELS):
    return parse_rgba(*page.locator(selector).evaluate(READ_CANVAS_SCRIPT))[..., channels]


def read_number(page, selector):
    number_text, *_ = page.inner_text(selector).removeprefix("≈ ").split()
    return float(number_text.rstrip("%"))


def check_95_percent_rank(run_cli, rank, read_text):
    """Assert that `rank` and the displayed metrics match the pca command, and return that command's reconstruction."""
    previous_row, row = run_cli(f"pca photo.png -r {rank - 1},{rank} --json").json_rows
    assert previous_row["explained"] < 0.95
    assert row["explained"] + SOLVER_TOLERANCE >= 0.95
    assert read_text("#explained") == f"{row['explained']:.2%}"
    assert read_text("#psnr") == f"{row['psnr']:.2f} dB"
    assert read_text("#size") == f"{row['lrk_bytes'] / 1000:.3g} KB"
    assert read_text("#saving") == f"{row['saving']:.1%}"
    return np.asarray(Image.open(row["image"]))


@pytest.mark.parametrize(
    ("method", "layout", "rank"), [("pca", "planes", 12), ("svd", "patches", 9), ("pca", "pixels", 2)]
)
def test_slider_updates_images_and_metrics(open_page, small_photo, method, layout, rank):
    Image.fromarray(small_photo).save("<b>x&.png")
    expected_result = ic.approximate(small_photo, method, rank=rank, layout=layout)
    page = open_page(f"--method {method} --layout {layout}", "<b>x&.png", viewport=PHONE_VIEWPORT)
    assert page.inner_text("h1") == "<b>x&.png"

    page.locator("#slider").press("Home")
    rank_one_metrics = page.inner_text("#metrics")
    rank_one_error = read_canvas(page, "#error")
    for _ in range(rank - 1):
        page.locator("#slider").press("ArrowRight")

    assert page.input_value("#rank") == str(rank)
    assert page.inner_text("#explained") == f"{expected_result.explained:.2%}"
    assert page.inner_text("#metrics") != rank_one_metrics
    assert np.abs(read_canvas(page, "#approximation") - expected_result.pixels).max() <= 2
    assert read_canvas(page, "#error").mean() > rank_one_error.mean()
    assert np.array_equal(read_canvas(page, "#original"), small_photo)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]
    assert page.evaluate(METRICS_FIT_SCRIPT)


def test_threshold_controls_select_rank_with_cli_metrics(run_cli, open_page):
    page = open_page("photo.png")

    page.get_by_role("button", name="95% at rank").click()
    rank = int(page.input_value("#rank"))
    check_95_percent_rank(run_cli, rank, page.inner_text)

    page.locator("#slider").press("ArrowLeft")
    page.locator("#slider").press("ArrowRight")
    assert page.input_value("#rank") == str(rank)

    approximation_box = page.locator("#approximation").bounding_box()
    original_box = page.locator("#original").bounding_box()
    assert approximation_box["y"] == original_box["y"]
    assert approximation_box["y"] + approximation_box["height"] < LAPTOP_VIEWPORT["height"]

    page.locator("#threshold-markers circle").first.click()
    assert page.inner_text("[aria-pressed=true]") == f"80% at rank {page.input_value('#rank')}"


def test_firefox_matches_cli_reconstruction_and_metrics(run_cli, page_url, firefox):
    def find_element(selector):
        return firefox.find_element("css selector", selector)

    run_cli("variance photo.png --html page.html")
    firefox.navigate(page_url)
    find_element("#slider:enabled")

    firefox.find_element("xpath", "//button[starts-with(., '95%')]").click()

    rank = int(find_element("#rank").get_property("value"))
    expected_pixels = check_95_percent_rank(run_cli, rank, lambda selector: find_element(selector).text)
    script = f"return ({READ_CANVAS_SCRIPT})(arguments[0])"
    canvas_pixels = parse_rgba(*firefox.execute_script(script, [find_element("#approximation")]))
    assert np.abs(canvas_pixels[..., RGB_CHANNELS] - expected_pixels).mean() < 1


def test_typed_rank_above_image_limit_shows_metrics(open_page, monkeypatch, small_photo):
    height, width, channel_count = small_photo.shape
    max_image_rank = 12
    monkeypatch.setattr(slider_images, "_MAX_FACTOR_VALUES", max_image_rank * channel_count * (height + width))
    monkeypatch.setattr(slider, "_MAX_ENCODED_VALUES", 100_000)
    expected_result = ic.approximate("small.png", "pca", rank=22)
    page = open_page("small.png")
    assert page.is_hidden("#rank-limit-notice")

    page.fill("#rank", "22")
    assert page.inner_text("#explained") == f"{expected_result.explained:.2%}"
    assert page.inner_text("#displayed-rank") == str(max_image_rank)
    assert page.is_visible("#rank-limit-notice")
    assert page.inner_text("#size").startswith("≈")
    assert read_number(page, "#size") == pytest.approx(expected_result.lrk_bytes / 1000, rel=0.05)

    page.fill("#rank", "999")
    page.locator("#rank").blur()
    assert page.input_value("#rank") == str(height)
    assert page.inner_text("#psnr") == "exact"


def test_transparent_pixels_are_excluded_from_metrics(open_page, small_photo):
    alpha = np.zeros(small_photo.shape[:2], np.uint8)
    alpha[10:45, 20:65] = 255
    Image.fromarray(np.dstack([small_photo, alpha])).save("rgba.png")
    expected_result = ic.approximate("rgba.png", "pca", rank=5)

    page = open_page("rgba.png")

    assert read_number(page, "#psnr") == pytest.approx(expected_result.psnr, abs=0.15)
    assert np.array_equal(read_canvas(page, "#approximation", ALPHA_CHANNEL), alpha)
    background = page.locator("#approximation").evaluate("canvas => getComputedStyle(canvas).backgroundImage")
    assert "conic-gradient" in background


def test_icc_profile_is_converted_to_srgb(open_page, small_photo):
    profile = make_adobe_rgb_profile()
    Image.fromarray(small_photo).save("adobe_rgb.png", icc_profile=profile)
    expected_pixels = convert_rgb_to_srgb(small_photo, Metadata(icc=profile)).astype(int)
    assert np.abs(expected_pixels - small_photo).mean() > 5

    page = open_page("adobe_rgb.png")
    page.fill("#rank", "61")

    assert np.abs(read_canvas(page, "#original") - expected_pixels).mean() < 1
    assert np.abs(read_canvas(page, "#approximation") - expected_pixels).mean() < 1


@pytest.mark.parametrize("layout", ["planes", "pixels", "images"])
def test_large_image_is_downsampled_to_block_means(open_page, monkeypatch, small_photo, layout):
    monkeypatch.setattr(slider_images, "_MAX_VIEW_SIZE", 30)
    np.save("frames.npy", np.stack([small_photo, small_photo[::-1]]))
    expected_pixels = downscale_local_mean(small_photo[:60, :81], (3, 3, 1))

    page = open_page(f"frames.npy --layout {layout}")
    page.fill("#rank", "99")

    assert np.abs(read_canvas(page, "#original") - expected_pixels).max() <= 2
    assert np.abs(read_canvas(page, "#approximation") - expected_pixels).max() <= 2


def test_chromium_layout_fits_phones_at_double_text_size(open_page):
    page = open_page("photo.png --method svd")
    assert page.locator("#slider").bounding_box()["width"] > 10 * int(page.get_attribute("#slider", "max"))
    page.evaluate(ENLARGE_TEXT_SCRIPT)

    for rank in LAYOUT_TEST_RANKS:
        page.fill("#rank", str(rank))
        for width in PHONE_WIDTHS:
            page.set_viewport_size({"width": width, "height": 700})
            page.evaluate("scrollTo(0, 0)")
            assert page.evaluate(FIND_LAYOUT_FAULTS_SCRIPT) == []


def test_firefox_layout_fits_phones_at_double_text_size(run_cli, working_directory, firefox):
    """A Firefox window cannot be as narrow as a phone, so the page is in a frame."""
    run_cli("variance photo.png --method svd --html page.html")
    page_text = (working_directory / "page.html").read_text(encoding="utf-8")
    frame_path = working_directory / "frame.html"
    frame_path.write_text(f'<iframe height="700" srcdoc="{html.escape(page_text)}"></iframe>', encoding="utf-8-sig")
    firefox.navigate(frame_path.as_uri())

    for width in PHONE_WIDTHS:
        firefox.switch_to_frame()
        firefox.execute_script(f"document.querySelector('iframe').width = {width}; document.body.offsetWidth")
        firefox.switch_to_frame(0)
        rank_input = firefox.find_element("css selector", "#rank:enabled")
        firefox.execute_script(ENLARGE_TEXT_SCRIPT)
        assert firefox.execute_script("return window.innerWidth") == width
        for rank in LAYOUT_TEST_RANKS:
            rank_input.clear()
            rank_input.send_keys(str(rank))
            assert firefox.execute_script(f"window.scrollTo(0, 0); return ({FIND_LAYOUT_FAULTS_SCRIPT})()") == []


def test_psnr_is_that_of_clipped_image_at_every_rank(open_page, monkeypatch):
    text_pixels = np.where(np.random.default_rng(0).random((60, 90)) < 0.1, 0, 255).astype(np.uint8)
    Image.fromarray(text_pixels).save("text.png")
    monkeypatch.setattr(slider, "_GEOMETRIC_POSITION_COUNT", 6)
    page = open_page("text.png")

    for rank, expected_prefix in ((15, ""), (33, "≈")):
        page.fill("#rank", str(rank))
        mse = np.square(read_canvas(page, "#approximation")[..., 0] - text_pixels).mean()
        assert page.inner_text("#psnr").startswith(expected_prefix)
        assert read_number(page, "#psnr") == pytest.approx(10 * np.log10(255**2 / mse), abs=0.1)


def test_cube_page_names_its_bands_and_hides_nan(open_page, small_photo):
    cube = np.dstack([small_photo, small_photo / 2]).astype(np.float32)
    cube[5:20, 10:30] = np.nan
    np.save("cube.npy", cube)

    page = open_page("cube.npy --layout pixels")

    assert "bands 6, 4, 2 of 6 as red, green and blue" in page.inner_text("header")
    assert np.array_equal(read_canvas(page, "#original", ALPHA_CHANNEL) == 0, np.isnan(cube[..., 0]))
    assert page.locator("canvas[role=img][aria-label]").count() == 3


def test_images_reach_95_percent_rank_above_usual_limit(open_page, monkeypatch, small_photo):
    height, width, channel_count = small_photo.shape
    monkeypatch.setattr(slider_images, "_MAX_FACTOR_VALUES", 3 * channel_count * (height + width))
    page = open_page("small.png")

    page.get_by_role("button", name="95% at rank").click()

    assert int(page.input_value("#rank")) > 3
    assert page.inner_text("#displayed-rank") == page.input_value("#rank")


def test_page_without_javascript_shows_notice_and_thresholds(run_cli, page_url, chromium):
    run_cli("variance small.png --html page.html")
    page = chromium.new_page(java_script_enabled=False)

    page.goto(page_url)

    assert "requires JavaScript" in page.inner_text("body")
    assert "95% at rank" in page.inner_text("body")
