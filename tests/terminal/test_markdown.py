import itertools
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prompt_toolkit.formatted_text import ANSI, to_formatted_text
from rich.cells import cell_len

from bench.render import SHAPES
from core.terminal.markdown import TAIL_ROWS, MarkdownStream, render_markdown, warm_up
from core.terminal.safe_text import visible

# Attributes and the terminal's own foreground colours, and no other sequence.
SGR = re.compile(r"\x1b\[(?:(?:[0-49]|3[1-6]);?)+m")
FRAGMENTS = [
    *("\n", "\n", "\n\n", "\r\n", "\r", " ", "    ", "\t", "word", "x", "語", "é\u200d", "\ufe0f"),
    *("# ", "- ", "\n1. ", "\n> ", "\n```", "\n```python\n", "~~~", "\n---\n", '"""'),
    *("*", "**", "_", "`", "~~", "[", "](", ")", "[a](b)", "\\", "<b>", "<!--", "&#27;"),
    *("|", "\n|a|b|\n|-|-:|\n", "|c|d|e|\n", "|f|g|\n" * 31, "\x1b]8;;", "\x01", "\x9b"),
    *("long **line** " * 50, "y" * 700),
]
documents = st.lists(st.sampled_from(FRAGMENTS), min_size=5, max_size=30).map("".join)
widths = st.sampled_from([2, 20, 80, 160])


def plain(text, width=80):
    return SGR.sub("", render_markdown(text, width))


def style_of(word, text):
    fragments = to_formatted_text(ANSI(render_markdown(text, 80)))
    return fragments["".join(character for _, character in fragments).index(word)][0]


def streamed(text, sizes, width=80):
    """Each render's (final, tail), then the finish's."""
    stream, start, sizes = MarkdownStream(), 0, itertools.cycle(sizes)
    while start < len(text):
        stream.feed(text[start : (start := start + next(sizes))])
        yield stream.render(width)
    yield stream.finish(width), ""


@given(documents, st.lists(st.integers(1, 200), max_size=6), widths)
def test_scrollback_does_not_depend_on_chunking(text, sizes, width):
    finals = [final for final, _ in streamed(text, [*sizes, 97], width)]
    assert "".join(finals) == render_markdown(text, width)
    assert all(final.endswith("\n") for final in finals if final)


@given(documents, st.sampled_from([20, 80]))
def test_output_is_only_text_and_colour_and_the_tail_fits(text, width):
    for final, tail in streamed(text, [131], width):
        shown, rows = SGR.sub("", final + tail), SGR.sub("", tail).split("\n")
        assert visible(shown) == shown
        assert len(rows) <= TAIL_ROWS
        assert max(map(cell_len, rows)) <= width
        assert "\t" not in tail


@given(documents, widths)
def test_no_letter_or_digit_is_lost(text, width):
    assert not Counter(filter(str.isalnum, text)) - Counter(plain(text, width))


@pytest.mark.parametrize(
    "text",
    [
        "ls [/tmp] and [bold]x[/bold] :smile:",
        "__init__.py, __name__, _private_.py and snake_case_name",
        "a*b*c, 2**8 + 3**4, 2 * 3 * 4, f(*args, **kwargs)",
        "src/**/*.py, */a/*/b, *.txt and build/*",
        r"\\host\share\.config",
        "<tag a='1'>x</tag> <!-- note --> <https://a.example>",
        "&#27;[2J &#x9b; &amp;",
        "handlers[0](event)",
        "[name]: https://a.example",
        "one\ntwo | three\nfour",
        ">= 3.11",
    ],
)
def test_text_that_only_looks_like_markup_is_unchanged(text):
    assert plain(text) == text + "\n"


def test_every_split_of_line_ends_gives_the_same_lines():
    assert "".join(final for final, _ in streamed("a\r\nb\rc\r\n", [1])) == "a\nb\\rc\n"


def test_inline_markup_becomes_style_and_links_keep_their_targets():
    text = r"**bold**, *slanted*, `code`, \*star\*, [site](https://a.example/&#27;_(x))"
    assert plain(text) == "bold, slanted, code, *star*, site (https://a.example/&#27;_(x))\n"
    styles = [style_of(word, text) for word in ("bold", "slanted", "code", "star", "site")]
    assert styles == ["bold", "italic", "ansicyan", "", "underline"]


def test_blocks_are_one_blank_line_apart_and_wrap_under_their_text():
    text = "# Title\ntext\n\n\n- one two three four five\n  - inner\n> said\n>\n> more\n\nend\n> "
    assert plain(text, 20) == (
        "Title\n\ntext\n\n• one two three four\n  five\n  • inner\n\n│ said\n│\n│ more\n\nend\n"
    )


@pytest.mark.parametrize(("first", "margin"), [("", ""), ("1. ", "   "), ("> ", "> ")])
def test_code_is_copied_exactly_as_written(first, margin):
    code = ["all:", "\tcc **a** `b` " + "-x " * 40 + "end", "", "", "```", "# | > -"]
    text = f"{first}````make\n" + "".join(f"{margin}{line}\n" for line in [*code, "````"])
    assert plain(text).splitlines()[-len(code) - 1 : -1] == code


def test_a_string_keeps_its_colour_over_several_lines():
    text = '```python\nx = """\nif a\nwhile b\n"""\nreturn\n```'
    assert style_of("while", text) == "ansigreen"
    assert style_of("return", text) == "ansimagenta"


def test_table_cells_align_and_fold():
    text = "| Name | N |\n|---|--:|\n| `a|b` | 1 |\n| one two three four | 100 |"
    assert plain(text, 15).splitlines() == [
        "Name          N",
        "──────────  ───",
        "a|b           1",
        "one two     100",
        "three four",
    ]


def test_a_table_too_wide_for_columns_becomes_records():
    text = "|first|second|third|\n|-|-|-|\n|a|b|c|\n|d|e|f|"
    assert plain(text, 12) == "first: a\nsecond: b\nthird: c\n\nfirst: d\nsecond: e\nthird: f\n"


def test_a_long_line_keeps_its_emphasis_and_full_rows_across_pieces():
    rows = plain("a **b c d** " * 500).splitlines()
    assert rows == [" ".join(["a b c d"] * 10)] * 50


@pytest.mark.parametrize("start", ["", "# ", "- ", "> ", "| ", "```\n", "|a|\n|-|\n|"])
def test_the_first_word_shows_at_once(start):
    stream = MarkdownStream()
    stream.feed(start + "Hello")
    assert "Hello" in stream.render(80)[1]


def test_the_tail_follows_a_resize():
    warm_up()
    stream = MarkdownStream()
    stream.feed("one two")
    assert [stream.render(width)[1] for width in (80, 80, 4)] == ["one two", "one two", "one\ntwo"]


@pytest.mark.parametrize("shape", SHAPES)
def test_no_shape_holds_text_back_until_the_end(shape):
    *renders, (rest, _) = streamed(SHAPES[shape](12_000), [1000])
    assert len(rest) < sum(len(final) for final, _ in renders) / 5
