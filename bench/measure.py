"""Timing, memory and the table rows that every benchmark prints."""

import contextlib
import inspect
import statistics
import threading
import time

import psutil


def row(measure, value, unit, beside=""):
    """One Markdown table row. `beside` is the floor, the bare library or the target."""
    places = 0 if value >= 100 or isinstance(value, int) else 2
    print(f"| {measure} | {f'{value:,.{places}f} {unit}'.strip()} | {beside} |", flush=True)


def heading(title):
    print(f"\n| {title} | Measured | Beside |\n|---|---|---|", flush=True)


async def median_ms(action, repeats=5):
    """The median time of `action()`, which may return an awaitable."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = action()
        if inspect.isawaitable(result):
            await result
        times.append((time.perf_counter() - start) * 1000)
    return statistics.median(times)


@contextlib.contextmanager
def extra_memory(pid=None):
    """Yields a dict whose "mb" is, afterwards, the peak growth of the resident set."""
    process, done, peak = psutil.Process(pid), threading.Event(), {"mb": 0.0}
    before = process.memory_info().rss

    def sample():
        while not done.wait(0.005):
            peak["mb"] = max(peak["mb"], (process.memory_info().rss - before) / 1e6)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield peak
    finally:
        done.set()
        sampler.join()
