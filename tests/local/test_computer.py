import asyncio
import io
import os
import signal
import string
import subprocess

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageChops

from core.local.browser.launch import ARGUMENTS, find_chromium
from core.local.computer import computer
from core.local.computer.screen import View
from core.toolspec import ToolError
from tests.support.desktop import witnessed_desktop, x_server
from tests.support.pages import need_chromium
from tests.support.waiting import is_running, need, until

SHIFT, CAPS_LOCK, CONTROL = 1, 2, 4
AWKWARD = "a<b>c /@ zy é É ü Ü ß 日本 € 😀 Жж ^`~\n\tend"
HAN = "".join(map(chr, range(0x4E00, 0x4E00 + 70)))


@pytest.fixture(scope="module")
def shared_desktop():
    with witnessed_desktop() as witness:
        yield witness


@pytest.fixture
async def desktop(shared_desktop):
    os.environ["DISPLAY"] = shared_desktop.display
    await shared_desktop.reset()
    return shared_desktop


@pytest.fixture
def act(use):
    return lambda action, **arguments: use(computer, action=action, **arguments)


def picture(result):
    return Image.open(io.BytesIO(result.images[0].data))


def red_box(image):
    red, green, _ = image.split()
    return ImageChops.subtract(red, green).point(lambda level: 255 * (level > 128)).getbbox()


@pytest.mark.parametrize(
    ("real", "shown"),
    [((1920, 1080), (1280, 800)), ((900, 1600), (1024, 768)), ((800, 600), (1280, 800))],
)
async def test_a_click_lands_on_what_the_screenshot_shows(act, real, shown):
    with witnessed_desktop(real) as witness:
        os.environ.update(DISPLAY=witness.display, CLAUDE_DISPLAY_SIZE="{}x{}".format(*shown))
        image = picture(await act("screenshot"))
        assert image.size == shown
        left, top, right, bottom = red_box(image)
        assert abs((right - left) - (bottom - top)) <= 1
        x, y = (left + right) // 2, (top + bottom) // 2
        await act("left_click", coordinate=[x, y])
        (press,) = await witness.received("press")
        assert press["at"] == pytest.approx(witness.target, abs=2)
        reported = (await act("cursor_position")).text
        assert [int(n[2:]) for n in reported.split(",")] == pytest.approx([x, y], abs=1)


sizes = st.tuples(st.integers(100, 8000), st.integers(100, 8000))


@given(sizes, sizes, st.floats(0, 1), st.floats(0, 1))
def test_every_real_pixel_maps_into_the_picture_and_back(real, shown, across, down):
    view = View(real, shown)
    point = int(across * (real[0] - 1)), int(down * (real[1] - 1))
    back = view.to_screen(view.to_model(point))
    assert abs(back[0] - point[0]) <= real[0] / view.width + 1
    assert abs(back[1] - point[1]) <= real[1] / view.height + 1


async def test_zoom_enlarges_a_region_given_in_screenshot_pixels(act, desktop):
    image = picture(await act("zoom", region=[940, 164, 980, 204]))
    assert image.size == (800, 800)
    assert red_box(image) == pytest.approx((267, 267, 533, 533), abs=3)


async def test_each_click_sends_its_button_count_and_modifiers(act, desktop):
    for action, buttons in {
        "left_click": [1],
        "middle_click": [2],
        "right_click": [3],
        "double_click": [1, 1],
        "triple_click": [1, 1, 1],
    }.items():
        await desktop.reset()
        await act(action, coordinate=[100, 140], text="ctrl+shift")
        presses = await desktop.received("press")
        assert [(p["button"], p["at"], p["state"]) for p in presses] == [
            (button, [150, 150], CONTROL | SHIFT) for button in buttons
        ]


async def test_the_corners_are_reachable_and_do_not_stop_later_actions(act, desktop):
    for corner in ([0, 40], [1279, 759]):
        await act("mouse_move", coordinate=corner)
        await act("left_click")
    assert [p["at"] for p in await desktop.received("press")] == [[0, 0], [1919, 1079]]


async def test_scrolling_turns_the_wheel_each_way(act, desktop):
    for way in ("up", "down", "left", "right"):
        await act("scroll", coordinate=[9, 99], scroll_direction=way, scroll_amount=2)
    # Tk 8.6 reports the sideways buttons as the upright ones with Shift.
    turns = [(p["button"], p["state"]) for p in await desktop.received("press")]
    assert turns[::2] == turns[1::2] == [(4, 0), (5, 0), (4, SHIFT), (5, SHIFT)]


async def test_a_drag_moves_with_the_button_down(act, desktop):
    await act("left_click_drag", start_coordinate=[100, 140], coordinate=[300, 340])
    await act("left_mouse_down")
    await act("mouse_move", coordinate=[100, 140])
    await act("left_mouse_up")
    ends = [event["at"] for event in await desktop.received("press", "release")]
    assert ends == [[150, 150], [450, 450], [450, 450], [150, 150]]
    assert any(150 < event["at"][0] < 450 for event in await desktop.received("motion"))


@pytest.mark.parametrize("layout", ["us", "de", "fr", "ru,us"])
async def test_text_is_typed_exactly_and_the_layout_is_left_alone(act, desktop, layout):
    need("setxkbmap", "xkbcomp")
    text = AWKWARD + string.punctuation + string.digits
    desktop.run("setxkbmap", layout)
    try:
        await act("type", text=text)
        assert await desktop.text() == text
        assert b"U65E5" not in desktop.run("xkbcomp", desktop.display, "-")
    finally:
        desktop.run("setxkbmap", "us")


async def test_more_new_characters_than_there_are_spare_keys_are_typed(act, desktop):
    result = await act("type", text=HAN)
    assert await desktop.text() == HAN
    assert "Check it in a screenshot" in result.text  # Tk does not answer pings.


async def test_a_program_that_stalls_still_gets_every_character(act, tmp_path):
    from playwright.async_api import async_playwright

    need_chromium()
    with x_server((800, 600)) as os.environ["DISPLAY"]:
        async with async_playwright() as playwright:
            program = find_chromium(playwright.chromium.executable_path)
            chromium = await playwright.chromium.launch(
                executable_path=program, headless=False, args=ARGUMENTS
            )
            page = await chromium.new_page()
            await page.set_content("<textarea style='width:99vw;height:99vh'></textarea>")
            while not await page.evaluate("document.activeElement.localName == 'textarea'"):
                await act("left_click", coordinate=[640, 500])  # Until the window is up.
            listing = await (await chromium.new_browser_cdp_session()).send(
                "SystemInfo.getProcessInfo"
            )
            (pid,) = [p["id"] for p in listing["processInfo"] if p["type"] == "browser"]
            typing = asyncio.create_task(act("type", text=HAN + AWKWARD.replace("\t", "")))
            await page.wait_for_function("document.querySelector('textarea').value")
            os.kill(pid, signal.SIGSTOP)
            await asyncio.sleep(1)  # The stall itself.
            os.kill(pid, signal.SIGCONT)
            assert (await typing).text == "OK"
            await page.wait_for_function("document.querySelector('textarea').value.endsWith('end')")
            assert await page.input_value("textarea") == HAN + AWKWARD.replace("\t", "")


async def test_caps_lock_changes_no_text_and_stays_on(act, desktop):
    await act("key", text="Caps_Lock")
    await act("type", text="aBé\r\n")
    await act("left_click")
    await act("key", text="capslock")
    await act("left_click")
    assert await desktop.text() == "aBé\n"
    assert [p["state"] for p in await desktop.received("press")] == [CAPS_LOCK, 0]


async def test_key_names_reach_the_window(act, desktop):
    for name, (symbol, state) in {
        "Page_Down": ("Next", 0),
        "pageup": ("Prior", 0),
        "ENTER": ("Return", 0),
        "super": ("Super_L", 0),
        "cmd": ("Super_L", 0),
        "F13": ("F13", 0),
        "A": ("A", SHIFT),
        "Ctrl+S": ("s", CONTROL),
        "ctrl+shift+escape": ("Escape", CONTROL | SHIFT),
        "ctrl++": ("plus", CONTROL | SHIFT),
        "ctrl + minus": ("minus", CONTROL),
    }.items():
        await act("key", text=name)
        last = (await desktop.received("keydown"))[-1]
        assert (last["key"], last["state"]) == (symbol, state), name
    await desktop.reset()
    await act("key", text="KP_0", repeat=3)
    assert await desktop.text() == "000"


async def test_hold_key_and_wait_take_their_time(act, desktop):
    clock = asyncio.get_running_loop().time
    await act("cursor_position")
    start = clock()
    await act("hold_key", text="shift", duration=0.2)
    await act("wait", duration=0.2)
    assert clock() - start >= 0.4
    assert [e["kind"] for e in await desktop.received("keydown", "keyup")] == ["keydown", "keyup"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"action": "key", "text": "ctrl+Bogus"}, "'Bogus' is not a key"),
        ({"action": "type", "text": "ab\x1b"}, r"U\+001B"),
        ({"action": "type", "text": "a" * 20_001}, "20,000"),
        ({"action": "type", "text": "a", "coordinate": [1, 99]}, "does not take coordinate"),
        ({"action": "left_click", "coordinate": [1280, 99]}, r"\[0, 40\] to \[1279, 759\]"),
        ({"action": "left_click", "coordinate": [5, 5], "text": "ctrl"}, "outside"),
        ({"action": "left_click_drag", "coordinate": [5, 99]}, "needs start_coordinate"),
        ({"action": "zoom", "region": [50, 50, 10, 90]}, "x0 < x1"),
        ({"action": "wait", "duration": 301}, "300"),
    ],
)
async def test_a_bad_action_names_its_fault_and_sends_nothing(use, desktop, arguments, cause):
    with pytest.raises(ToolError, match=cause):
        await use(computer, **arguments)
    assert not await desktop.received("press", "keydown")


@pytest.mark.parametrize(
    "arguments",
    [
        {"action": "hold_key", "text": "ctrl+shift", "duration": 100},
        {"action": "type", "text": "AÉ" * 9000},
    ],
)
async def test_a_cancel_stops_the_action_and_lets_go_of_everything(use, act, desktop, arguments):
    await act("left_mouse_down")
    running = asyncio.create_task(use(computer, **arguments))
    await until(lambda: any(event["kind"] == "keydown" for event in desktop.events))
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert await desktop.received("release")
    await desktop.reset()
    await act("key", text="x")
    assert [(e["key"], e["state"]) for e in await desktop.received("keydown")] == [("x", 0)]


@pytest.mark.parametrize("ending", ["error", "exit", "expiry"])
async def test_a_button_left_down_is_released(act, host, desktop, ending):
    others = set(psutil.Process().children())
    await act("left_mouse_down")
    (child,) = set(psutil.Process().children()) - others
    assert not await desktop.received("release")
    if ending == "exit":
        await host.aclose()
    elif ending == "error":
        with pytest.raises(ToolError):
            await act("mouse_move", coordinate="nowhere")
    else:
        child.send_signal(signal.SIGALRM)
    await until(lambda: any(event["kind"] == "release" for event in desktop.events))
    if ending == "expiry":
        with pytest.raises(ToolError, match="already released"):
            await act("left_mouse_up")
    assert not is_running(child.pid)


async def test_without_x11_it_says_how_to_proceed(act, host, shared_desktop):
    with pytest.raises(ToolError, match="xvfb-run"):
        await act("screenshot")
    os.environ.update(DISPLAY=shared_desktop.display, WAYLAND_DISPLAY="wayland-0")
    with pytest.raises(ToolError, match=r"Wayland.*CLAUDE_COMPUTER_FORCE=1"):
        computer.check(host)
    with pytest.raises(ToolError, match="Wayland"):
        await act("screenshot")
    os.environ["CLAUDE_COMPUTER_FORCE"] = "1"
    assert (await act("screenshot")).images
    assert "a 1920x1080 screen shown as 1280x800" in computer.check(host)


async def test_a_cookie_for_any_display_is_used_and_a_missing_one_named(act, home, capfd):
    need("xauth")
    scheme = b"MIT-MAGIC-COOKIE-1".hex()
    entry = f"ffff 0000  0000  0012 {scheme} 0010 {'ab' * 16}\n"
    subprocess.run(["xauth", "-f", home / "cookie", "nmerge", "-"], input=entry.encode())
    capfd.readouterr()
    with x_server((640, 480), "-auth", home / "cookie") as os.environ["DISPLAY"]:
        os.environ["XAUTHORITY"] = str(home / "absent")
        with pytest.raises(ToolError, match="XAUTHORITY"):
            await act("screenshot")
        os.environ["XAUTHORITY"] = str(home / "cookie")
        assert (await act("screenshot")).images
    with pytest.raises(ToolError, match="X server has gone"):
        await act("screenshot")
    assert capfd.readouterr() == ("", "")
