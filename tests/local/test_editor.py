import asyncio
import codecs
import io
import os
import re
import resource
import subprocess
import sys
import tracemalloc

import PIL.Image
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from core.local import editing
from core.local.editing import splice
from core.local.editor import str_replace_based_edit_tool as editor
from core.toolspec import RESULT_LIMIT, Image, ToolError
from tests.support.commands import PRELUDE, cancel, program
from tests.support.environment import DUMMY_KEY, ROOT

BOM = codecs.BOM_UTF8


@pytest.fixture
def file(tmp_path):
    return tmp_path / "file.txt"


@pytest.fixture
def edit(use, file):
    async def edit(command, path=file, **arguments):
        return (await use(editor, command=command, path=str(path), **arguments)).text

    return edit


@pytest.mark.parametrize(
    "content",
    [
        b"a\r\nb\nthe word\r\nc\rd\n",
        b"\tone\n\t\tword\t\n",
        BOM + b"word\r\n",
        b"page\x0c\nword\x0b\x1c\xc2\x85\xe2\x80\xa8\n",
        b"caf\xe9 \x80 word \x93quoted\x94\r\n",
        b"no final newline after the word",
        b"a\r\r\nword\r\r\n",
    ],
)
async def test_replacing_a_word_keeps_every_other_byte(edit, file, content):
    file.write_bytes(content)
    await edit("str_replace", old_str="word", new_str=r"new \1")
    assert file.read_bytes() == content.replace(b"word", rb"new \1")


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc\r\n"),
        (b"a\r\nb\r\nc", "c", "c\nd", b"a\r\nb\r\nc\r\nd"),
        (b"a\r\nb\r\nc\r\n", "\nb", "", b"a\r\nc\r\n"),
        (b"a\r\nb\r\nc\r\n", "b\n", None, b"a\r\nc\r\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd\n", "A\nb\nc\nD\n", b"A\r\nb\nc\r\nD\n"),
        (BOM + b"a\r\nb\r\n", "a\nb", "a\nB", BOM + b"a\r\nB\r\n"),
        (b"a\r\nb\n", "a\r\n", "a\n", b"a\nb\n"),
        ("é\n".encode(), "é", "è", "è\n".encode()),
    ],
)
async def test_new_lines_take_the_files_own_line_ends(edit, file, before, old, new, after):
    file.write_bytes(before)
    await edit("str_replace", old_str=old, new_str=new)
    assert file.read_bytes() == after


PIECES = st.lists(st.sampled_from([b"a", b"b", b"\t", b"\xe9", b"\n", b"\r\n"])).map(b"".join)
TYPED = st.text("xy\n", max_size=8).map(str.encode)


@given(PIECES, TYPED, TYPED, PIECES, st.sampled_from([b"\n", b"\r\n"]))
def test_any_replacement_changes_only_its_match(before, old, new, after, line_end):
    assume(old != new)
    old, new = b"<" + old + b">", b"<" + new + b">"
    content = splice.replace(before + old.replace(b"\n", line_end) + after, old, new).content
    assert content.startswith(before) and content.endswith(after)
    assert content[len(before) : len(content) - len(after)].replace(b"\r\n", b"\n") == new


@pytest.mark.parametrize(
    ("before", "line", "text", "after"),
    [
        (b"a\nb\n", 0, "x", b"x\na\nb\n"),
        (b"a\nb\n", 1, "x\n", b"a\nx\nb\n"),
        (b"a\nb\n", 2, "x", b"a\nb\nx\n"),
        (b"a\nb\n", 1, "", b"a\n\nb\n"),
        (b"a\r\nb", 2, "x\ny", b"a\r\nb\r\nx\r\ny"),
        (BOM + b"a\r\n", 0, "x", BOM + b"x\r\na\r\n"),
        (b"a\x0cb\n\xe9\n", 1, "x", b"a\x0cb\nx\n\xe9\n"),
        (b"", 0, "x", b"x\n"),
    ],
)
async def test_insert_adds_whole_lines(edit, file, before, line, text, after):
    file.write_bytes(before)
    await edit("insert", insert_line=line, insert_text=text)
    assert file.read_bytes() == after


@pytest.mark.parametrize(
    ("command", "arguments", "cause"),
    [
        ("create", {}, "needs file_text"),
        ("create", {"file_text": "\ud83c"}, "half of a character"),
        ("str_replace", {"old_str": "one", "new_str": "\ud83c"}, "half of a character"),
        ("str_replace", {"old_str": "one", "new_str": "日本"}, "not UTF-8"),
        ("str_replace", {"old_str": "café", "new_str": "x"}, "not UTF-8"),
        ("str_replace", {"old_str": "one", "file_text": "x"}, "as new_str"),
        ("str_replace", {"new_str": "x"}, "needs old_str"),
        ("str_replace", {"old_str": "", "new_str": "x"}, "empty"),
        ("str_replace", {"old_str": "one", "new_str": "one"}, "the same"),
        ("str_replace", {"old_str": "absent", "new_str": "x"}, "not found"),
        ("str_replace", {"old_str": "    one", "new_str": "x"}, "at line 1: compare"),
        ("str_replace", {"old_str": "two\n", "new_str": "x"}, r"lines 2, 3\)"),
        ("str_replace", {"old_str": "zz", "new_str": "x"}, "more than once"),
        ("insert", {"insert_line": 5, "insert_text": "x"}, "from 0 to 4"),
        ("insert", {"insert_line": -1, "insert_text": "x"}, "from 0 to 4"),
        ("insert", {"insert_line": 1}, "needs insert_text"),
        ("insert", {"insert_text": "x"}, "needs insert_line"),
        ("view", {"view_range": [5, 9]}, "has 4 lines"),
        ("view", {"view_range": [3, 2]}, "first, last"),
        ("view", {"view_range": [0, 2]}, "first, last"),
        ("view", {"view_range": [1]}, "first, last"),
        ("undo_edit", {}, "command"),
    ],
)
async def test_a_bad_request_names_the_cause_and_leaves_the_file(
    edit, file, command, arguments, cause
):
    content = b"\tone\ntwo\r\ntwo\ncaf\xe9 zzz\n"
    file.write_bytes(content)
    with pytest.raises(ToolError, match=cause):
        await edit(command, **arguments)
    assert file.read_bytes() == content


async def test_links_and_mode_are_kept(edit, file, tmp_path):
    file.write_text("one")
    file.chmod(0o600)
    (tmp_path / "soft").symlink_to(file)
    await edit("str_replace", "soft", old_str="one", new_str="two")
    assert (tmp_path / "soft").is_symlink() and file.read_text() == "two"
    (tmp_path / "hard").hardlink_to(file)
    for text in ("much longer", "short"):
        await edit("create", "hard", file_text=text)
        assert file.read_text() == text
    assert file.stat().st_mode & 0o777 == 0o600
    assert sorted(os.listdir(tmp_path)) == ["file.txt", "hard", "soft"]


async def test_create_expands_home_makes_parents_and_writes_exactly(edit, home):
    await edit("create", "~/new/deep/x", file_text="é\r\nb")
    assert (home / "new/deep/x").read_bytes() == "é\r\nb".encode()


@pytest.mark.parametrize("hard_linked", [False, True])
def test_a_write_that_runs_out_of_space_leaves_the_old_file(file, tmp_path, hard_linked):
    file.write_text("old")
    if hard_linked:
        (tmp_path / "link").hardlink_to(file)
    before = sorted(os.listdir(tmp_path))
    code = """
from core.local.files import write_atomically
try:
    write_atomically(folder / "file.txt", bytes(5_000_000))
except OSError:
    sys.exit(7)
"""

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    assert program(tmp_path, code, preexec_fn=limit_file_size).wait() == 7
    assert file.read_text() == "old" and sorted(os.listdir(tmp_path)) == before


def test_an_ordinary_user_can_edit_in_a_locked_folder_but_not_a_read_only_file(file, tmp_path):
    file.write_text("old")
    (tmp_path / "read-only").write_text("old")
    (tmp_path / "read-only").chmod(0o444)
    code = """
from core.local.files import ToolError, write_atomically
write_atomically(folder / "file.txt", b"new")
try:
    write_atomically(folder / "read-only", b"new")
except ToolError:
    sys.exit(7)
"""
    tmp_path.chmod(0o500)
    without_privilege = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []
    argv = [*without_privilege, sys.executable, "-c", PRELUDE + code, tmp_path]
    exit_code = subprocess.run(argv, cwd=ROOT, check=False).returncode
    tmp_path.chmod(0o700)
    assert exit_code == 7
    assert (file.read_text(), (tmp_path / "read-only").read_text()) == ("new", "old")


async def test_view_numbers_lines_as_other_tools_do(edit, file):
    file.write_bytes(BOM + b"a\x0cb\r\n\tcaf\xe9\n\nlast")
    assert await edit("view") == "     1\ta\x0cb\n     2\t\tcaf\\xe9\n     3\t\n     4\tlast"
    assert await edit("view", view_range=[2, 2]) == "     2\t\tcaf\\xe9"
    assert await edit("view", view_range=[4, 99]) == "     4\tlast"
    file.write_bytes(b"")
    assert "empty" in await edit("view")


async def test_an_edit_shows_the_lines_around_it(edit, file):
    file.write_text("".join(f"line {n}.\n" for n in range(1, 100)))
    rows = (await edit("str_replace", old_str="line 50.", new_str="new")).splitlines()[1:]
    assert (rows[0], rows[3], rows[-1]) == ("    47\tline 47.", "    50\tnew", "    53\tline 53.")


async def test_a_long_file_can_be_read_to_its_end_by_following_the_notes(edit, file):
    lines = [f"{n} {'é' * 50}" for n in range(6000)]
    file.write_text("\n".join(lines))
    seen, first = [], 1
    while first:
        text = await edit("view", view_range=[first, -1])
        assert len(text) <= RESULT_LIMIT
        seen += re.findall(r"\t(.*)", text)
        first = (more := re.search(r"view_range \[(\d+)", text)) and int(more[1])
    assert seen == lines


@pytest.mark.parametrize("line", [b"x" * 99 + b"\n", b"x" * 100])
async def test_a_100_mb_file_is_viewed_in_little_memory(edit, file, line):
    with file.open("wb") as output:
        output.writelines([line * 10_000] * 100 + [b"the\nend\n"])
    last = 1_000_002 if b"\n" in line else 2
    tracemalloc.start()
    try:
        assert (await edit("view", view_range=[last, last])).endswith(f"{last}\tend")
        assert len(await edit("view")) <= RESULT_LIMIT
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()
        file.unlink()


async def test_cutting_a_long_line_does_not_expose_half_a_secret(edit, file):
    file.write_text(DUMMY_KEY * 5000)
    text = await edit("view")
    assert "is cut here" in text and "sk" not in text


async def test_cancel_stops_a_view_of_an_enormous_file(edit, file):
    file.write_text("text\n" * 5000)
    os.truncate(file, 500 * 10**9)  # Sparse.

    def is_open():
        return str(file) in (os.path.realpath(e) for e in os.scandir("/proc/self/fd"))

    task = asyncio.create_task(edit("view", view_range=[9999, 9999]))
    while not is_open():
        await asyncio.sleep(0.005)
    await cancel(task)
    assert not is_open()
    file.unlink()


async def test_a_file_over_the_limit_is_not_loaded_for_editing(edit, file):
    file.write_text("text")
    os.truncate(file, editing.LARGEST_EDITED + 1)
    with pytest.raises(ToolError, match="over 200 MB"):
        await edit("str_replace", old_str="text", new_str="x")


@pytest.mark.parametrize("command", ["view", "create", "str_replace", "insert"])
async def test_pipes_and_devices_are_refused_at_once(edit, file, command):
    os.mkfifo(file)
    device = os.openpty()
    for path in (file, os.ttyname(device[1])):
        with pytest.raises(ToolError, match="not a regular file"):
            await edit(command, path, file_text="x")
    for descriptor in device:
        os.close(descriptor)


async def test_utf16_and_missing_files_are_named_as_such(edit, file):
    with pytest.raises(ToolError, match=r"file\.txt does not exist"):
        await edit("view")
    file.write_text("hello\n", encoding="utf-16")
    for command in ("view", "insert"):
        with pytest.raises(ToolError, match="UTF-16"):
            await edit(command, insert_line=0, insert_text="x")


async def test_an_image_is_shown_as_an_image(use, tmp_path):
    data = io.BytesIO()
    PIL.Image.new("RGB", (4, 4)).save(data, "JPEG")
    (tmp_path / "photo.JPG").write_bytes(data.getvalue())
    assert (await use(editor, command="view", path="photo.JPG")).images == (Image(data.getvalue()),)


async def test_a_folder_is_listed_two_levels_deep(edit, tmp_path):
    for name in ("src/a.py", "src/deep/b.py", ".git/config", os.fsdecode(b"bad\xff\n")):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("abc")
    (tmp_path / "loop").symlink_to(".")
    rows = (await edit("view", ".")).splitlines()[1:]
    assert rows == [".git/", "'bad\\udcff\\n'\t3", "loop -> .", "src/", "src/a.py\t3", "src/deep/"]


async def test_a_huge_folder_is_cut_and_says_so(edit, tmp_path):
    for number in range(300):
        (tmp_path / f"{number:0200}").touch()
    text = await edit("view", ".")
    assert len(text) <= RESULT_LIMIT and "entries fit" in text
