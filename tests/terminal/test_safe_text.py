import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.terminal.safe_text import one_line, visible

NASTY = "\x00\x01\x07\x08\x1b\x7f\x85\x9b\x9d\u202e\u2066\u2028\ud800\udfff\r\n\t [2J"
texts = st.text(st.sampled_from(NASTY) | st.characters())


def acts_on_terminal(character):
    return character not in "\n\t" and (
        unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
        or unicodedata.bidirectional(character)
        in ("LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI")
    )


def test_exactly_the_characters_that_act_on_a_terminal_are_replaced():
    characters = [chr(point) for point in range(0x10000)]
    changed = [each for each in characters if visible(each) != each]
    assert changed == list(filter(acts_on_terminal, characters))


def test_controls_are_spelled_out():
    assert visible("\x1b[2J\x9b\u202e\ud800 rm\rls") == r"\x1b[2J\x9b\u202e\ud800 rm\rls"


@given(texts)
def test_visible_text_is_inert_and_stays_as_it_is(text):
    shown = visible(text)
    assert not any(map(acts_on_terminal, shown))
    assert visible(shown) == shown


@given(texts, st.data())
def test_chunk_boundaries_do_not_matter_even_inside_crlf(text, data):
    text = text.replace("\r", "\r\n")
    cut = data.draw(st.integers(0, len(text)))
    assert visible(text[:cut]) + visible(text[cut:]) == visible(text.replace("\r\n", "\n"))


@pytest.mark.parametrize(
    ("text", "limit", "line"),
    [
        (" a\r\n\tb ", 3, "a b"),
        ("abc def", 5, "abc…"),
        ("x" * 10**6, 4, "xxx…"),
        ("a" + " " * 10**6 + "b", 9, "a b"),
        ("a" + " " * 10**6, 1, "a"),
        ("a", 0, ""),
    ],
    ids=range(6),
)
def test_one_line_collapses_and_cuts(text, limit, line):
    assert one_line(text, limit) == line


@given(texts, st.integers(1, 40))
def test_one_line_is_cut_only_when_the_whole_would_not_fit(text, limit):
    whole, line = visible(" ".join(text.split())), one_line(text, limit)
    assert line == (whole if len(whole) <= limit else whole[: limit - 1].rstrip() + "…")
