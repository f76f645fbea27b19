"""Tests of the viewer in Chromium, by mouse and by keyboard, at desktop and phone sizes."""

import os
import shutil
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.helpers.browser import LAPTOP_VIEWPORT, PHONE_VIEWPORT, launch_chromium
from tests.viewer.helpers import HOSTILE_CAPTION, HOSTILE_NAME, STACK_FRAME_COUNT

TIMEOUT_MILLISECONDS = 30_000
MAX_TAB_COUNT = 30
READ_MEAN_LEVEL_SCRIPT = """image => {
    const context = new OffscreenCanvas(image.naturalWidth, image.naturalHeight).getContext("2d");
    context.drawImage(image, 0, 0);
    const { data } = context.getImageData(0, 0, image.naturalWidth, image.naturalHeight);
    return data.filter((_, index) => index % 4 === 0).reduce((sum, level) => sum + level) / (data.length / 4);
}"""

parametrize_by_viewport = pytest.mark.parametrize(
    "viewport", [LAPTOP_VIEWPORT, PHONE_VIEWPORT], ids=["desktop", "phone"]
)
expect.set_options(timeout=TIMEOUT_MILLISECONDS)


@pytest.fixture(scope="module")
def chromium():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def open_page(chromium, server):
    """A function that opens the viewer. Teardown asserts no script errors, no dialogs and no external requests."""
    context = chromium.new_context(has_touch=True)
    problems = []

    def open_viewer(viewport=LAPTOP_VIEWPORT, url=server.url):
        def check_request(request):
            if not request.url.startswith((url, "blob:")):
                problems.append(request.url)

        page = context.new_page()
        page.set_viewport_size(viewport)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog.message))
        page.on("request", check_request)
        page.on("response", lambda response: response.status in (200, 422) or problems.append(response.url))
        page.goto(url)
        page.wait_for_selector(".tile", state="attached")
        return page

    yield open_viewer
    context.close()
    assert problems == []


def find_tile(page, name):
    return page.locator(".tile", has=page.get_by_text(name, exact=True))


def wait_for_image(page):
    return page.wait_for_selector("#stage[aria-busy=false] img")


def read_mean_level(page):
    return wait_for_image(page).evaluate(READ_MEAN_LEVEL_SCRIPT)


def compute_stack_level(frame_index):
    """Return the mean level of a frame of stack.tif at the full range."""
    return pytest.approx(255 * (frame_index + 0.5) / STACK_FRAME_COUNT, abs=1)


def press_tab_until_focused(page, locator):
    for _ in range(MAX_TAB_COUNT):
        page.keyboard.press("Tab")
        if locator.evaluate("element => element === document.activeElement"):
            return
    raise AssertionError(f"{locator} is not reachable with {MAX_TAB_COUNT} presses of Tab")


def open_by_keyboard(page, query):
    page.keyboard.press("/")
    page.keyboard.type(query)
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    wait_for_image(page)


def assert_inside_viewport(page, locator):
    box = locator.bounding_box()
    assert box["x"] >= -1 and box["x"] + box["width"] <= page.viewport_size["width"] + 1
    assert box["y"] >= -1 and box["y"] + box["height"] <= page.viewport_size["height"] + 1


@parametrize_by_viewport
def test_find_open_and_download_photo_by_mouse(open_page, originals, viewport):
    page = open_page(viewport)
    page.get_by_role("searchbox").click()
    page.keyboard.type("LAKE grandmother")
    expect(page.locator(".tile")).to_have_text(["IMG_2.jpg"])
    page.locator(".tile img").click()

    assert_inside_viewport(page, wait_for_image(page))
    expect(page.get_by_role("img", name="Grandmother at the lake")).to_be_visible()
    expect(page.locator("#properties")).to_contain_text("2009-07-14 16:05:09")
    with page.expect_download() as original:
        page.get_by_role("link", name="Download original").click()
    with page.expect_download() as resized:
        page.get_by_role("link", name="Download resized JPEG").click()
    assert original.value.suggested_filename == "IMG_2.jpg"
    assert Path(original.value.path()).read_bytes() == (originals / "2009/IMG_2.jpg").read_bytes()
    assert dict(Image.open(resized.value.path()).getexif()) == {}
    page.get_by_role("button", name="Close").click()
    expect(page.get_by_role("dialog")).to_be_hidden()


@parametrize_by_viewport
def test_find_open_and_download_photo_by_keyboard(open_page, originals, viewport):
    page = open_page(viewport)
    open_by_keyboard(page, "grandmother koln")

    expect(page.locator("#name")).to_have_text("IMG_2.jpg")
    press_tab_until_focused(page, page.get_by_role("link", name="Download original"))
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    assert Path(download.value.path()).read_bytes() == (originals / "2009/IMG_2.jpg").read_bytes()
    page.keyboard.press("Escape")
    expect(find_tile(page, "IMG_2.jpg")).to_be_focused()


@parametrize_by_viewport
def test_step_through_stack_by_mouse(open_page, viewport):
    page = open_page(viewport)
    find_tile(page, "stack.tif").click()
    page.get_by_role("button", name="Full range").click()
    slider = page.get_by_role("slider", name="Frame")
    box = slider.bounding_box()

    assert_inside_viewport(page, slider)
    for frame_index in (1, 2, 5, 0):
        x = 8 + (box["width"] - 16) * frame_index / (STACK_FRAME_COUNT - 1)
        slider.click(position={"x": x, "y": box["height"] / 2})
        assert read_mean_level(page) == compute_stack_level(frame_index)
    page.get_by_role("button", name="Auto contrast").click()
    expect(page.locator("#white-value")).to_have_text("16.6%")
    assert read_mean_level(page) == pytest.approx(127.5, abs=1)


@parametrize_by_viewport
def test_step_through_stack_by_keyboard(open_page, viewport):
    page = open_page(viewport)
    open_by_keyboard(page, "stack")
    press_tab_until_focused(page, page.get_by_role("button", name="Full range"))
    page.keyboard.press("Enter")

    for key, frame_index in (("ArrowDown", 1), ("ArrowDown", 2), ("ArrowUp", 1)):
        page.keyboard.press(key)
        assert read_mean_level(page) == compute_stack_level(frame_index)
    press_tab_until_focused(page, page.get_by_role("slider", name="Frame"))
    page.keyboard.press("ArrowRight")
    assert read_mean_level(page) == compute_stack_level(2)
    expect(page.locator("#frame-value")).to_have_text("3 / 6")


def test_rank_slider_requests_the_rank(open_page):
    page = open_page()
    open_by_keyboard(page, "svd")

    with page.expect_response(lambda response: "rank=1&" in response.url and response.ok):
        page.get_by_role("slider", name="Rank").press("Home")

    expect(page.locator("#rank-value")).to_have_text("1 / 20")
    expect(page.get_by_role("slider")).to_have_count(1)


def test_arrow_keys_swipe_and_back_button(open_page):
    page = open_page(PHONE_VIEWPORT)
    open_by_keyboard(page, "IMG_")
    expect(page.locator("#name")).to_have_text("IMG_2.jpg")  # It was taken first.

    page.keyboard.press("ArrowRight")
    expect(page.locator("#name")).to_have_text("IMG_1.jpg")
    assert wait_for_image(page).evaluate("image => image.naturalWidth / image.naturalHeight") > 6
    session = page.context.new_cdp_session(page)
    for event_type, points in (("touchStart", [50]), ("touchMove", [250]), ("touchEnd", [])):
        touch_points = [{"x": x, "y": 200} for x in points]
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touch_points})
    expect(page.locator("#name")).to_have_text("IMG_2.jpg")
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()


def test_zoom_loads_all_pixels_and_pans(open_page, photo):
    page = open_page(PHONE_VIEWPORT)
    open_by_keyboard(page, "lake")
    fitted_box = wait_for_image(page).bounding_box()

    page.keyboard.press("0")
    image = wait_for_image(page)
    assert image.evaluate("image => image.naturalWidth") == photo.shape[1]
    zoomed_box = image.bounding_box()
    assert zoomed_box["width"] == pytest.approx(photo.shape[1], abs=1)
    page.mouse.move(200, 200)
    page.mouse.down()
    page.mouse.move(150, 200)
    page.mouse.up()
    assert image.bounding_box()["x"] == pytest.approx(zoomed_box["x"] - 50, abs=1)
    page.mouse.wheel(0, 2000)
    expect(page.locator("#zoom-toggle")).to_have_text("60%")
    assert wait_for_image(page).bounding_box() == pytest.approx(fitted_box, abs=1)


def test_grouping_damaged_file_and_markup_in_text(open_page):
    page = open_page()

    expect(page.locator("h2.row")).to_have_text(["family 5 files", "2009 2 files"])
    expect(find_tile(page, "damaged.jpg")).to_contain_text("damaged .lrk file")
    expect(page.locator(".tile img")).to_have_count(5)
    page.get_by_role("combobox", name="Grouping").select_option("date")
    expect(page.locator("h2.row").first).to_have_text("July 2009 1 file")
    page.get_by_role("searchbox").fill("onerror")
    find_tile(page, HOSTILE_NAME).click()
    expect(page.locator("#name")).to_have_text(HOSTILE_NAME)
    expect(page.locator("#caption")).to_have_text(HOSTILE_CAPTION)


def test_large_grid_has_few_tiles_and_indexes_every_caption(open_page, start_server, archive, tmp_path):
    shutil.copy(archive / "svd.lrk", tmp_path / "0.lrk")
    for index in range(1, 600):
        os.link(tmp_path / "0.lrk", tmp_path / f"{index}.lrk")
    (tmp_path / "z").mkdir()
    shutil.copy(archive / "2009/IMG_2.jpg.lrk", tmp_path / "z")
    page = open_page(url=start_server(tmp_path).url)

    press_tab_until_focused(page, find_tile(page, "0"))
    for key in ("ArrowRight", "ArrowDown"):
        page.keyboard.press(key)
    expect(find_tile(page, "6")).to_be_focused()
    page.keyboard.press("End")
    expect(find_tile(page, "IMG_2.jpg")).to_be_focused()
    assert page.locator(".tile").count() < 50
    page.get_by_role("searchbox").fill("lake")
    expect(page.get_by_role("status")).to_have_text("1 of 601 files")


def test_single_file_opens_directly(open_page, start_server, archive):
    page = open_page(url=start_server(archive / "stack.tif.lrk").url)

    expect(page.get_by_role("slider", name="Frame")).to_be_visible()
