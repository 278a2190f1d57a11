"""An Xvfb display, covered by a window that reports what it receives."""

import contextlib
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

from tests.support.waiting import need, until, wait_for

WITNESS = Path(__file__).with_name("witness.py")


class Witness:
    """Set DISPLAY to `display`. The window is white, with a red square centred on `target`."""

    def __init__(self, display, size, window):
        self.display, self.size, self.window = display, size, window
        self.target = (size[0] * 3 // 4, size[1] // 5)
        self.events = []
        self._answers = []
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.window.stdout:
            event = json.loads(line)
            (self._answers if event["kind"] == "answer" else self.events).append(event)

    def tell(self, command):
        self.window.stdin.write(f"{command}\n")
        self.window.stdin.flush()

    async def _ask(self, command):
        self.tell(command)
        await until(lambda: self._answers)
        return self._answers.pop()["text"]

    async def text(self):
        """What has been typed, once the window has handled all that was sent to it."""
        return await self._ask("text")

    async def received(self, *kinds):
        """Events of the kinds press, release, motion, keydown and keyup."""
        await self.text()
        return [event for event in self.events if event["kind"] in kinds]

    async def reset(self):
        await self._ask("clear")
        self.events.clear()

    def run(self, *argv):
        environment = os.environ | {"DISPLAY": self.display}
        return subprocess.run(argv, env=environment, check=True, capture_output=True).stdout


@contextlib.contextmanager
def _running(argv, **options):
    with subprocess.Popen(argv, stdout=subprocess.PIPE, encoding="utf-8", **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def x_server(size=(1920, 1080), *options):
    """Yields the display's name."""
    need("Xvfb")
    argv = ["Xvfb", "-displayfd", "1", "-screen", "0", "{}x{}x24".format(*size), *options]
    with _running([*argv, "-nolisten", "tcp", "-noreset"], stderr=subprocess.DEVNULL) as server:
        yield f":{int(server.stdout.readline())}"


@contextlib.contextmanager
def witnessed_desktop(size=(1920, 1080)):
    with x_server(size) as display:
        environment = os.environ | {"DISPLAY": display, "LC_ALL": "C.UTF-8", "XMODIFIERS": ""}
        argv = [sys.executable, "-P", WITNESS]
        with _running(argv, stdin=subprocess.PIPE, env=environment) as window:
            witness = Witness(display, size, window)
            wait_for(lambda: any(event["kind"] == "ready" for event in witness.events))
            yield witness
