"""A program on a pseudo-terminal, with the time at which each piece of its output arrived."""

import contextlib
import os
import re
import subprocess
import termios
import threading
import time

import psutil
import pyte

from bench.rig import processes

ROWS, COLUMNS = 40, 120
PATIENCE = 90
# Programs redraw only what changed, so a word can arrive in pieces. One rare letter cannot.
MARK, KEY = "Ω", "λ"
STYLE = re.compile(rb"\x1b\[[\d;]*m")
ANSWERS = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?62c"}  # Programs wait for these.


class GaveUp(TimeoutError):
    def __init__(self, awaited, seconds):
        super().__init__(f"Waited {seconds} s for {awaited}")
        self.seconds = seconds


class Console:
    """It emulates no screen while it runs: that would cost more than much of what is measured."""

    def __init__(self, argv, env, cwd, prompt=">"):
        self._prompt = prompt
        self._pieces = []
        self._arrived = threading.Condition()
        self._closed = False
        self._master, slave = os.openpty()
        termios.tcsetwinsize(slave, (ROWS, COLUMNS))
        modes = termios.tcgetattr(slave)
        modes[3] &= ~termios.ECHO  # Any echo is then the program's own.
        termios.tcsetattr(slave, termios.TCSANOW, modes)
        self.launched = time.monotonic()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *argv], env=env, cwd=cwd, stdin=slave, stdout=slave, stderr=slave
        )
        self.pid = self.process.pid
        os.close(slave)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def press(self, keys):
        """Returns when."""
        now = time.monotonic()
        os.write(self._master, keys.encode())
        return now

    def shown(self, text, since=0, timeout=PATIENCE):
        """When `text` first appeared after `since`."""
        wanted, tail, index = text.encode(), b"", 0
        deadline = time.monotonic() + timeout
        while True:
            with self._arrived:
                if index == len(self._pieces):
                    if self._closed:
                        raise RuntimeError(f"It ended without showing {text!r}:\n{self.screen}")
                    if not self._arrived.wait(deadline - time.monotonic()):
                        break
                fresh, index = self._pieces[index:], len(self._pieces)
            for at, data in fresh:
                if at >= since:
                    tail = tail[-len(wanted) - 16 :] + data
                    if wanted in STYLE.sub(b"", tail):
                        return at
        raise GaveUp(repr(text), timeout)

    def echo_delay(self, key, timeout=PATIENCE):
        pressed = self.press(key)
        return self.shown(key, pressed, timeout) - pressed

    def time_to_prompt(self, timeout=PATIENCE):
        """Seconds from launch until a key, pressed once the prompt shows, is echoed."""
        self.shown(self._prompt, timeout=timeout)
        while time.monotonic() < self.launched + timeout:
            self.press(KEY)  # Again and again: a program that is not ready may drop it.
            with contextlib.suppress(TimeoutError):
                return self.shown(KEY, timeout=0.1) - self.launched
        raise GaveUp("the echo of a key", timeout)

    def ready(self):
        """Wait for an empty prompt with nothing going on behind it."""
        self.time_to_prompt()
        self.settle()
        self.press("\x15")
        return self

    def settle(self):
        processes.settle(self.pid)

    def enter(self, line):
        """Returns when Enter was pressed. Sent along with the text, it would look like a paste."""
        self.press(line)
        time.sleep(0.15)
        return self.press("\r")

    def time_line(self, line, until=MARK):
        entered = self.enter(line)
        return self.shown(until, entered) - entered

    @property
    def screen(self):
        screen = pyte.Screen(COLUMNS, ROWS)
        output = b"".join(data for _, data in self._pieces)[-100_000:]
        pyte.ByteStream(screen).feed(re.sub(rb"\x1b\[[?<>][\d;]*[a-zA-Z]", b"", output))
        return "\n".join(line.rstrip() for line in screen.display).strip()

    def _read(self):
        with contextlib.suppress(OSError):
            while data := os.read(self._master, 2**16):
                with self._arrived:
                    self._pieces.append((time.monotonic(), data))
                    self._arrived.notify_all()
                for query, answer in ANSWERS.items():
                    if query in data:
                        os.write(self._master, answer)
        with self._arrived:
            self._closed = True
            self._arrived.notify_all()

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        if isinstance(error, TimeoutError | AssertionError):
            error.add_note(self.screen)
        if self.process.poll() is None:
            family = processes.family(self.pid)
            # Asked first, since a program that was killed may start differently the next time.
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(2)
            for process in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()
        self._reader.join(5)
        os.close(self._master)
