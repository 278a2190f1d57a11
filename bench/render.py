"""The cost of showing a streamed reply: `python -m bench.render`."""

import statistics
import time

from bench.measure import heading, row
from core.terminal.markdown import MarkdownStream, warm_up
from core.terminal.safe_text import one_line

WIDTH, RENDERS_A_SECOND = 100, 12
CHUNK = 100 * 4 // RENDERS_A_SECOND  # 100 tokens a second, of four characters each.
SENTENCE = "The **worker** on `gpu-box` finished the build and reported no errors at all. "
CODE = "    total = sum(len(name) for name in names if name != 'x')  # in bytes\n"


def repeated(unit, start=""):
    return lambda size: start + unit * (size // len(unit))


SHAPES = {
    "one line": repeated(SENTENCE),
    "one word": repeated("x"),
    "one line of Japanese": repeated("作業は**正常に**完了しました。エラーはありません。"),
    "one paragraph": repeated(SENTENCE + "\n"),
    "one fenced block": repeated(CODE, "```python\n"),
    "one line of code": repeated('{"a": [1, 2]}, ', "```json\n"),
    "one list": repeated(f"- {SENTENCE}\n"),
    "one quote": repeated(f"> {SENTENCE}\n"),
    "one table": repeated(f"| `a` | 12 | {SENTENCE}|\n", "| Name | Size | Note |\n|-|-:|-|\n"),
    "tables of long cells": repeated("|a|b|\n|-|-|\n" + f"|a|{SENTENCE * 20}|\n" * 2 + "\n"),
    "tables of many cells": repeated(
        "|a" * 10 + "|\n" + "|-" * 10 + "|\n" + ("|`12`" * 10 + "|\n") * 40 + "\n"
    ),
    "small blocks": repeated(
        f"## Step\n\n{SENTENCE}\n\n- a\n- b\n\n```python\n{CODE}```\n\n|a|b|\n|-|-|\n|1|2|\n\n"
    ),
    "nothing but markup": repeated("*a [`b` _"),
}


def render_times_ms(text):
    stream, times = MarkdownStream(), []
    for start in range(0, len(text), CHUNK):
        began = time.thread_time()
        stream.feed(text[start : start + CHUNK])
        stream.render(WIDTH)
        times.append((time.thread_time() - began) * 1000)
    return times


def cpu_ms(action):
    began = time.thread_time()
    action()
    return (time.thread_time() - began) * 1000


def main():
    heading("Rendering a 200 KB reply at 100 tokens/s (CPU time)")
    row("warm_up", cpu_ms(warm_up), "ms", "once, in the background")
    for name, shape in SHAPES.items():
        small, large = render_times_ms(shape(20_000)), render_times_ms(shape(200_000))
        mean, slow = statistics.mean(large), statistics.quantiles(large, n=100)[-1]
        beside = (
            f"p99 {slow:.2f} ms; {mean * RENDERS_A_SECOND / 10:.2f}% of a core; "
            f"{mean / statistics.mean(small):.2f} times a call at 20 KB (1 is linear)"
        )
        row(name, mean, "ms a call", beside)
    huge = SENTENCE * 130_000
    row("one_line of 10 MB", cpu_ms(lambda: one_line(huge, 100)), "ms")


if __name__ == "__main__":
    main()
