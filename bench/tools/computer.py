"""The computer tool on Xvfb, beside Pillow and xdotool."""

import asyncio
import io
import os

from bench.measure import median_ms, row
from core.local.computer import REPAINT_SECONDS, computer
from tests.support.desktop import witnessed_desktop

TEXT = "The quick brown fox jumps over the lazy dog. " * 20


def bare_screenshot():
    from PIL import ImageGrab

    screen = ImageGrab.grab(xdisplay=os.environ["DISPLAY"])
    screen.thumbnail((1280, 800))
    screen.save(io.BytesIO(), "PNG", compress_level=1)


async def measure(call):
    for size in ((1280, 800), (1920, 1080), (3840, 2160)):
        with witnessed_desktop(size) as desktop:
            os.environ["DISPLAY"] = desktop.display
            await measure_screen(call, desktop, "{}x{}".format(*size))
            await call.host.aclose()


async def measure_screen(call, desktop, size):
    def act(action, **arguments):
        return lambda: computer.run(call, {"action": action, **arguments})

    row(f"screenshot, {size}, cold", await median_ms(act("screenshot"), 1), "ms")
    if size == "1920x1080":
        for title, ours, *argv in [
            ("left_click", act("left_click", coordinate=[9, 99]), "click", "--delay=0", "1"),
            ("key", act("key", text="ctrl+e"), "key", "--delay=0", "ctrl+e"),
            (f"type, {len(TEXT)} characters", act("type", text=TEXT), "type", "--delay=2", TEXT),
        ]:
            floor = await median_ms(lambda argv=argv: desktop.run("xdotool", *argv), 3)
            row(title, await median_ms(ours, 3), "ms", f"xdotool {floor:,.0f} ms")
    await act("type", text=TEXT)()
    await asyncio.sleep(REPAINT_SECONDS)
    beside = f"Pillow {await median_ms(bare_screenshot):,.0f} ms; target 100 ms"
    row(f"screenshot, {size}", await median_ms(act("screenshot")), "ms", beside)
