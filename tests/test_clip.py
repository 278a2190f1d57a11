import re
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from core.clip import clip


def test_short_text_is_unchanged_and_saves_nothing(tmp_path):
    assert clip("x" * 100, lambda: tmp_path / "all", limit=100) == "x" * 100
    assert not (tmp_path / "all").exists()


def test_long_text_keeps_its_ends_and_names_the_file_with_all_of_it(tmp_path):
    text = "".join(f"é{n}\r\n" for n in range(20_000))
    clipped = clip(text, lambda: tmp_path / "all")
    head, omitted, path, tail = re.split(r"\n\[([\d,]+) of .* is in (.*)\]\n", clipped)
    assert text.startswith(head) and text.endswith(tail)
    assert min(len(head), len(tail)) > 14_000
    assert len(head) + int(omitted.replace(",", "")) + len(tail) == len(text)
    assert Path(path).read_bytes() == text.encode()


def test_a_full_disk_still_gives_the_ends():
    clipped = clip("start" + "x" * 50_000 + "end", lambda: Path("/dev/full"))
    assert re.fullmatch(r"startx+\n.*could not be saved: No space left.*\nx+end", clipped)


@given(st.text(st.characters(), min_size=1), st.integers(1, 50), st.integers(0, 400))
def test_clipping_twice_changes_nothing(piece, repeats, limit):
    once = clip(piece * repeats, lambda: Path("/dev/null"), limit)
    assert len(once) <= limit
    assert clip(once, lambda: Path("/dev/null"), limit) == once
