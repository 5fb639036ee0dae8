"""Loading, the keyboard, themes and narrow windows."""

import pytest
from driving import TABS
from playwright.sync_api import expect


def test_loading_shows_progress_and_the_solver_waits_for_a_proof(new_site):
    page, held, requested = new_site.page, [], []
    page.on("request", lambda request: requested.append(request.url))
    page.route("**/*-stdlib.zip", lambda route: held.append(route))
    page.goto(new_site.url)
    expect(page.locator("#activity")).to_contain_text("Downloading")
    page.wait_for_function("() => document.querySelector('progress').value > 0.5")
    assert page.get_by_role("progressbar").evaluate("bar => bar.value") < 1
    expect(new_site.editor()).to_contain_text("def layer")
    held.pop().continue_()
    expect(new_site.settle().result).to_contain_text("def layer")
    expect(page.locator("#activity")).to_be_hidden()
    assert not held and not any("solver" in url for url in requested)


def test_a_failed_download_is_explained_and_can_be_tried_again(new_site):
    new_site.page.route("**/*-rx.zip", lambda route: route.fulfill(status=503))
    expect(new_site.visit().failure).to_contain_text("the server answered 503")
    new_site.page.unroute("**/*-rx.zip")
    expect(new_site.press("Try again").result).to_contain_text("def layer")
    assert new_site.press("Check again").hints()
    assert all("503" in fault for fault in new_site.faults)
    new_site.faults.clear()


def test_the_keyboard_reaches_every_view(site):
    keyboard = site.open().page.keyboard
    site.button("Share").focus()
    keyboard.press("Tab")
    expect(site.editor()).to_be_focused()
    keyboard.press("Escape")
    keyboard.press("Tab")
    for name in (*TABS, TABS[0]):
        tab = site.page.get_by_role("tab", name=name, selected=True)
        expect(tab).to_be_focused()
        expect(site.settle().page.get_by_role("tabpanel", name=name)).to_be_visible()
        keyboard.press("Tab")
        expect(site.page.locator("#view :focus")).to_have_count(1)
        keyboard.press("Shift+Tab")
        keyboard.press("ArrowRight")


def test_the_theme_follows_the_system_until_it_is_chosen(new_site):
    page, panel = new_site.visit().page, new_site.page.locator("#output")
    light, dark = "rgb(255, 255, 255)", "rgb(22, 25, 35)"
    expect(panel).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(panel).to_have_css("background-color", dark)
    new_site.press("Dark theme").page.reload()
    expect(panel).to_have_css("background-color", light)


@pytest.mark.parametrize("width", [320, 700, 900])
def test_nothing_leaves_a_narrow_window(site, width):
    site.page.set_viewport_size({"width": width, "height": 700})
    site.visit("#example=7_pytorch_model")
    for name in TABS:
        site.tab(name)
        assert site.page.evaluate("document.documentElement.scrollWidth") <= width
        controls = site.page.locator(":is(header, .bar, #tools) :is(button, select, input):visible")
        boxes = [control.bounding_box() for control in controls.all()]
        assert all(0 <= box["x"] <= width - box["width"] for box in boxes)
        assert site.result.bounding_box()["height"] > 200
    site.page.set_viewport_size({"width": 1360, "height": 1000})
