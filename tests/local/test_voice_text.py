"""What is read aloud from Markdown, and when."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.local.voice.engines.wording import LONGEST_PHRASE, phrases
from core.local.voice.sentences import Sentences


def spoken(*chunks):
    splitter = Sentences()
    sentences = [sentence for chunk in chunks for sentence in splitter.feed(chunk)]
    return [phrase for sentence in sentences + splitter.finish() for phrase in phrases(sentence)]


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("# Plan\n\nIt is **done**. _All_ of it!", ["Plan", "It is done.", "All of it!"]),
        ("**One. Two.** Three", ["One.", "Two.", "Three"]),
        ("Ask Dr. Lee, e.g. at 3.30. Then go.", ["Ask Dr. Lee, e.g. at 3.30.", "Then go."]),
        ("Run:\n```sh\nrm x. y\n```\nDone.", ["Run:", "Done."]),
        ("Run:\r\n~~~\r\ncode\r\n~~~\r\nDone.", ["Run:", "Done."]),
        ("````md\n```\ncode\n```\ncode\n````\nDone.", ["Done."]),
        ("```\n``` code\nx ```\ncode\n```\nDone.", ["Done."]),
        ("1. Run:\n   ```\n   code\n   ```\n2. Wait.", ["1: Run:", "2: Wait."]),
        ("> Run:\n> ```\n> code\n> ```\n> Done.", ["Run:", "Done."]),
        ("Cut off:\n```\ncode", ["Cut off:"]),
        ("```a b``` is code.\nDone.", ["is code.", "Done."]),
        ("Run:\n\n    code\n    code\n\nDone.", ["Run:", "Done."]),
        ("- [x] One\n\n    - [ ] Two\n---", ["One", "Two"]),
        ("Open `main.py` and add `x = f(1). y` there.", ["Open main.py and add there."]),
        ("See [Part 1. Basics](https://a.example/x_(y)).", ["See Part 1. Basics."]),
        ("Go to https://www.docs.example/a?b=1. Now.", ["Go to docs.example.", "Now."]),
        ("![logo](a.png) Hi[^1]<br>there\n\n[1]: https://a.example", ["Hi there"]),
        ("| Name | Size |\n|---|--:|\n| a | 2 |", ["Name, Size", "a, 2"]),
        ("✅ 2 * 3 &lt; 7 at 20°C\0\x1b\ud83c", ["2 * 3 < 7 at 20°C"]),
        ("Use [[wiki]] links", ["Use wiki links"]),
        ("你好。再见。", ["你好。", "再见。"]),
        ("42.", ["42:"]),
        ("...", []),
    ],
)
def test_prose_is_read_and_code_and_markup_are_not(markdown, expected):
    assert spoken(markdown) == expected


def test_a_sentence_is_ready_as_soon_as_it_is_known_to_be_whole():
    splitter = Sentences()
    assert splitter.feed("It costs 3.") == []
    assert splitter.feed("5 euros.") == []
    assert splitter.feed(" And") == ["It costs 3.5 euros."]


@pytest.mark.parametrize("unit", ["word ", "x", "` a. ", "[a. ", "a.", "*a "])
def test_text_with_no_end_still_comes_out_whole_in_small_pieces(unit):
    text = "Start " + unit * 3000
    assert Sentences().feed(text)
    pieces = spoken(text)
    assert max(map(len, pieces)) <= LONGEST_PHRASE
    if "`" not in unit:
        assert sum(map(str.isalpha, "".join(pieces))) == sum(map(str.isalpha, text))


FRAGMENTS = ["```", "~~~", "`", "\n", " ", "    ", ".", "1", "- ", "> ", "[", "]", "。", "x" * 150]
markdown_chunks = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=4), max_size=40)


@given(markdown_chunks)
def test_how_the_stream_is_cut_makes_no_difference(chunks):
    text = "".join(chunks)
    assert spoken(*chunks) == spoken(text) == spoken(*text)


@given(markdown_chunks)
def test_nothing_in_a_code_block_is_read(chunks):
    fence = "`" * 200
    assert spoken(f"Before.\n{fence}\n", *chunks, f"\n{fence}\nAfter.") == ["Before.", "After."]
