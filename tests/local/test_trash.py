import configparser
import os
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import unquote_to_bytes

import pytest

from core.local.trash import move_to_trash, trash
from core.toolspec import ToolError


@pytest.fixture
def can(home):
    return home / ".local/share/Trash"


def restore(text):
    subprocess.run(["bash", "-c", text.partition("To restore: ")[2]], check=True)


@pytest.mark.parametrize(
    "name", ["plain.txt", "-it's $(odd) 100%\n.txt", os.fsdecode(b"\xff"), "é" * 127]
)
async def test_a_file_is_recorded_for_file_managers_and_can_be_restored(use, can, tmp_path, name):
    (path := tmp_path / name).write_bytes(b"content")
    path.chmod(0o444)
    result = await use(trash, paths=[name])
    assert not path.exists() and not result.is_error
    [item] = (can / "files").iterdir()
    record = configparser.ConfigParser(interpolation=None)
    record.read(can / "info" / f"{item.name}.trashinfo")
    assert unquote_to_bytes(record["Trash Info"]["Path"]) == bytes(path)
    restore(result.text)
    assert path.read_bytes() == b"content" and not list(can.glob("*/*"))


async def test_items_of_one_name_are_all_kept_and_restoring_overwrites_nothing(use, can, tmp_path):
    for content in "ab":
        (tmp_path / "x.txt").write_text(content)
        result = await use(trash, paths="x.txt")
    (tmp_path / "x.txt").write_text("newer")
    subprocess.run(["bash", "-c", result.text.partition("To restore: ")[2]], check=False)
    assert (tmp_path / "x.txt").read_text() == "newer"
    assert sorted(item.read_text() for item in (can / "files").iterdir()) == ["a", "b"]
    assert len(os.listdir(can / "info")) == 2


async def test_a_link_is_trashed_and_not_its_target(use, can, home, tmp_path):
    (tmp_path / "dangling").symlink_to("absent")
    (tmp_path / "to-home").symlink_to(home)
    await use(trash, paths=["dangling", "to-home/"])
    assert os.listdir(tmp_path) == []
    assert {os.readlink(item) for item in (can / "files").iterdir()} == {"absent", str(home)}


async def test_a_folder_goes_whole_even_if_its_content_is_named_too(use, tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    result = await use(trash, paths=["a/b", "a", "./a"])
    assert not result.is_error and not (tmp_path / "a").exists()
    restore(result.text)
    assert (tmp_path / "a/b").is_dir()


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("", "not a path"),
        ("/", "home folder"),
        ("~", "home folder"),
        ("~/.local/..", "home folder"),
        (".", "working folder"),
        ("~/.local", "holds the trash"),
        ("~/.local/share/Trash/files/old", "already in the trash"),
        ("*.txt", "does not exist"),
    ],
)
async def test_one_refused_path_stops_the_whole_call(use, can, tmp_path, path, cause):
    (can / "files/old").mkdir(parents=True)
    (tmp_path / "kept.txt").touch()
    with pytest.raises(ToolError, match=cause):
        await use(trash, paths=["kept.txt", path])
    assert (tmp_path / "kept.txt").exists()


async def test_a_broken_trash_is_a_failure_that_keeps_the_file(use, can, tmp_path):
    can.mkdir(parents=True)
    (can / "files").touch()
    (tmp_path / "x").touch()
    result = await use(trash, paths=["x"])
    assert result.is_error and "Could not trash" in result.text and (tmp_path / "x").exists()


def test_a_volume_with_no_usable_trash_is_copied_to_the_users_own(tmp_path, monkeypatch):
    def refuse(volume):
        raise PermissionError

    # Root could make a trash at the top of the real volume, outside the test's folders.
    monkeypatch.setattr("send2trash.plat_other.find_ext_volume_trash", refuse)
    (tmp_path / "a").mkdir()
    (tmp_path / "a/x").write_text("content")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other_volume:
        monkeypatch.setenv("XDG_DATA_HOME", other_volume)
        item = move_to_trash(tmp_path / "a")
        assert item == Path(other_volume, "Trash/files/a") and (item / "x").read_text() == "content"
    assert not (tmp_path / "a").exists()
