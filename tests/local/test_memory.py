import os

import pytest

from core import paths
from core.local.memory import memory, memory_root
from core.toolspec import Host, ToolError


@pytest.fixture
def do(use):
    async def do(command, path=None, **arguments):
        return (await use(memory, command=command, path=path, **arguments)).text

    return do


@pytest.fixture
def root(host):
    return memory_root(host)


async def test_notes_can_be_written_edited_moved_and_deleted(do, root):
    assert await do("view", "/memories") == "/memories is an empty folder."
    await do("create", "/memories/a/notes.md", file_text="draft\n")
    await do("create", "/memories/a/notes.md", file_text="one\ntwo\n")
    await do("str_replace", "/memories/a/notes.md", old_str="two", new_str="2")
    await do("insert", "/memories/a/notes.md", insert_line=0, insert_text="top")
    await do("rename", old_path="/memories/a", new_path="/memories/b/c")
    assert (root / "b/c/notes.md").read_bytes() == b"top\none\n2\n"
    assert await do("view", "/memories/b/c/notes.md", view_range=[3, 3]) == "     3\t2"
    assert "c/notes.md\t10" in await do("view", "/memories/b/")
    await do("delete", "/memories/b")
    assert os.listdir(root) == []


def test_router_and_worker_have_separate_private_stores(host, root, home):
    assert root.is_relative_to(home) and root.stat().st_mode & 0o777 == 0o700
    assert memory_root(Host(host.config_file, paths.WORKER)) != root


async def test_the_store_can_be_moved_even_behind_a_link(do, home, monkeypatch):
    (home / "real").mkdir()
    (home / "link").symlink_to("real")
    monkeypatch.setenv("CLAUDE_MEMORY_DIR", "~/link/store")
    await do("create", "/memories/x", file_text="kept")
    assert (home / "real/store/x").read_text() == "kept"


@pytest.mark.parametrize(
    "path",
    [
        "/memories/../x",
        "/memories/a/../../x",
        "/memories-other/x",
        "memories/x",
        "/x",
        "",
        "/memories/x\0",
        "/memories/file-link",
        "/memories/dangling",
        "/memories/folder-link/x",
        "/memories/folder-link/new/x",
        "/memories/folder-link/way-back",
    ],
)
async def test_no_command_reaches_outside_the_store(do, root, path):
    outside = root.parent
    (outside / "x").write_text("private")
    (root / "note").write_text("note")
    (root / "file-link").symlink_to(outside / "x")
    (root / "dangling").symlink_to(outside / "absent")
    (root / "folder-link").symlink_to(outside)
    (outside / "way-back").symlink_to(root / "note")
    arguments = {"file_text": "", "old_str": "private", "new_str": "", "insert_line": 0}
    attempts = [do(c, path, **arguments) for c in ("view", "create", "str_replace", "insert")]
    attempts += [
        do("delete", path),
        do("rename", old_path=path, new_path="/memories/new"),
        do("rename", old_path="/memories/note", new_path=path),
    ]
    for attempt in attempts:
        with pytest.raises(ToolError, match="outside /memories"):
            await attempt
    assert sorted(os.listdir(outside)) == ["memories", "way-back", "x"]
    assert (outside / "x").read_text() == "private"


async def test_listing_and_deleting_do_not_follow_links(do, root, tmp_path):
    (tmp_path / "private-name").touch()
    (root / "a").mkdir()
    for link in ("out", "a/out"):
        (root / link).symlink_to(tmp_path)
    assert "private-name" not in await do("view", "/memories")
    await do("delete", "/memories/a")
    assert (tmp_path / "private-name").exists()


@pytest.mark.parametrize(
    ("command", "arguments", "cause"),
    [
        ("delete", {"path": "/memories/."}, "itself"),
        ("delete", {"path": "/memories/absent"}, "does not exist"),
        ("delete", {}, "needs path"),
        ("create", {"path": "/memories/a"}, "needs file_text"),
        ("view", {"path": "/memories/absent"}, "^/memories/absent does not exist"),
        ("rename", {"old_path": "/memories", "new_path": "/memories/c"}, "itself"),
        ("rename", {"old_path": "/memories/a", "new_path": "/memories/b"}, "already exists"),
        ("rename", {"old_path": "/memories/a", "new_path": "/memories/a/c"}, "into itself"),
        ("rename", {"old_path": "/memories/a"}, "needs new_path"),
    ],
)
async def test_a_bad_request_loses_no_note(do, root, command, arguments, cause):
    for name in "ab":
        (root / name).write_text(name)
    with pytest.raises(ToolError, match=cause):
        await do(command, **arguments)
    assert {path.name: path.read_text() for path in root.iterdir()} == {"a": "a", "b": "b"}
