"""Draws docs/demo.svg from a real run of the demo: `python -m tests.worker.demo_picture`."""

import html
import itertools
import os
import sys

from demo.story import LAST_WORDS
from tests.support.environment import ROOT
from tests.support.programs import Terminal

COLUMNS, CELL, LINE, MARGIN = 88, 8.4, 19, 16
COLOURS = {
    "default": "#d8dee9",
    "red": "#ef8a8a",
    "green": "#9ccc8c",
    "brown": "#ebcb8b",
    "blue": "#81a1c1",
    "magenta": "#c49ac0",
    "cyan": "#88c0d0",
}


def record():
    """The screen while the link is down, and at the end."""
    env = os.environ | {"TERM": "xterm", "NO_COLOR": ""}
    frames = {}
    with Terminal([sys.executable, "-m", "demo"], env, ROOT, COLUMNS) as terminal:
        screen = terminal.screen
        screen.write_process_input = terminal.press  # Answers requests for the cursor's position.
        moments = {"While one link is cut": "link lost", "Afterwards": LAST_WORDS.split()[-1]}
        for title, words in moments.items():
            terminal.shows(words)
            for _ in range(6):  # Lets the rest of the frame arrive.
                if words in terminal.text:
                    lines = [screen.buffer[y] for y in range(screen.lines)]
                    frames[title] = without_gaps(
                        [[row[x] for x in range(COLUMNS)] for row in lines]
                    )
                terminal.read()
        assert terminal.exit_code() == 0
    return frames


def without_gaps(rows):
    groups = itertools.groupby(rows, lambda row: any(cell.data.strip() for cell in row))
    kept = [row for filled, group in groups for row in (group if filled else [[]])]
    return kept if kept[-1] else kept[:-1]


def words_of(row, y):
    """Each word is placed by its column, so that the layout does not depend on the font."""
    x = 0
    for (blank, colour, bold), group in itertools.groupby(
        row, lambda c: (c.data == " ", c.fg, c.bold)
    ):
        word = "".join(cell.data for cell in group)
        if not blank:
            fill = COLOURS.get(colour, "#8a93a5" if colour.isalpha() else f"#{colour}")
            style = f'fill="{fill}"' + ' font-weight="bold"' * bold
            yield f'<text x="{MARGIN + x * CELL:.1f}" y="{y}" {style}>{html.escape(word)}</text>'
        x += len(word)


def draw(frames):
    width, top, parts = round(COLUMNS * CELL + 2 * MARGIN), 0, []
    for title, rows in frames.items():
        height = (len(rows) + 2) * LINE + MARGIN
        parts.append(f'<rect y="{top}" width="{width}" height="{height}" rx="8" fill="#1e222a"/>')
        parts.append(
            f'<text x="{width / 2}" y="{top + 22}" fill="#8a93a5" text-anchor="middle">{title}</text>'
        )
        for number, row in enumerate(rows):
            parts.append("".join(words_of(row, top + (number + 2) * LINE + 12)))
        top += height + 8
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{top - 8}" '
        f'viewBox="0 0 {width} {top - 8}" font-family="DejaVu Sans Mono,Menlo,monospace" font-size="14">\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


if __name__ == "__main__":
    (ROOT / "docs/demo.svg").write_text(draw(record()))
