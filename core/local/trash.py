"""The trash tool: a delete that can be undone, into the freedesktop.org trash."""

import contextlib
import errno
import itertools
import os
import shlex
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import platformdirs

from core.local.threads import Checkpoint, Stopped, in_thread
from core.paths import private_dir
from core.toolspec import Call, Host, Result, ToolError, tool

LONGEST_NAME = 230  # Bytes, leaving room for a number and ".trashinfo".


def _home_trash() -> Path:
    return Path(os.path.realpath(platformdirs.user_data_path() / "Trash"))


def _trash_for(path: Path) -> Path:
    """The trash on the volume of `path`, so that nothing is copied, or else the user's own."""
    from send2trash import plat_other

    home_trash = private_dir(_home_trash())
    if path.parent.stat().st_dev != home_trash.stat().st_dev:
        with contextlib.suppress(OSError):
            volume = plat_other.find_mount_point(bytes(path.parent))
            found = Path(os.fsdecode(plat_other.find_ext_volume_trash(volume)))
            if not found.is_symlink() and found.stat().st_uid == os.getuid():
                return found
    return home_trash


def _record_of(item: Path) -> Path:
    return item.parent.parent / "info" / f"{item.name}.trashinfo"


def _reserve(trash: Path, path: Path) -> Path:
    """A free name in `trash`, claimed by writing the record that file managers restore from."""
    from send2trash import plat_other

    files = private_dir(trash / "files")
    private_dir(trash / "info")
    name = Path(os.fsdecode(os.fsencode(path.name)[-LONGEST_NAME:]))
    for number in itertools.count(1):
        item = files / (name if number == 1 else f"{name.stem}.{number}{name.suffix}")
        if not os.path.lexists(item):
            with contextlib.suppress(FileExistsError), _record_of(item).open("x") as record:
                record.write(plat_other.info_for(bytes(path), None))
                break
    return item


def move_to_trash(path: Path) -> Path:
    """Returns where it went. Blocks.

    send2trash's own entry point does not say that, and refuses a dangling link or read-only file.
    """
    path = _without_links_above(path)
    item = _reserve(_trash_for(path), path)
    try:
        try:
            path.rename(item)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            if not os.access(path.parent, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES)) from None
            shutil.move(path, item)
    finally:
        if not os.path.lexists(item):
            _record_of(item).unlink()
    return item


def _without_links_above(path: Path) -> Path:
    if path.name in ("", ".."):
        return Path(os.path.realpath(path))
    return Path(os.path.realpath(path.parent)) / path.name


def _refusals(paths: Iterable[Path], cwd: Path) -> Iterator[str]:
    home_trash = _home_trash()
    needed = {home_trash: "trash"}
    for folder, what in ((cwd, "working folder"), (Path.home(), "home folder")):
        needed |= {folder.resolve(): what, _without_links_above(folder): what}
    vital = {path: what for folder, what in needed.items() for path in (folder, *folder.parents)}
    for path in paths:
        if not os.path.lexists(path):
            yield f"{path} does not exist (wildcards are not expanded)"
        elif path in vital:
            yield f"{path} is or holds the {vital[path]}"
        elif path.is_relative_to(home_trash) or f".Trash-{os.getuid()}" in path.parts:
            yield f"{path} is already in the trash"
        elif os.path.ismount(path):
            yield f"{path} is a mount point"


def _restore_command(item: Path, path: Path) -> str:
    here, there, record = (shlex.quote(str(p)) for p in (item, path, _record_of(item)))
    return f"test ! -e {there} && mv -T {here} {there} && rm {record}"


def _trash_all(call: Call, given: list[str], checkpoint: Checkpoint) -> Result:
    paths = dict.fromkeys(_without_links_above(call.path(name)) for name in given)
    if refusals := list(_refusals(paths, call.cwd)):
        raise ToolError(f"Nothing was trashed: {'; '.join(refusals)}.")
    lines: list[str] = []
    failed = False
    for path in paths:
        if any(parent in paths for parent in path.parents):
            continue  # It goes with its folder.
        try:
            checkpoint()
            item = move_to_trash(path)
        except Stopped:
            break  # The model is still told where the earlier ones went.
        except OSError as error:
            failed = True
            lines.append(f"Could not trash {path}: {error.strerror or error}")
        else:
            lines.append(f"Trashed {path}. To restore: {_restore_command(item, path)}")
    return Result("\n".join(lines), outcome="failed" if failed else "done")


def _check(host: Host) -> str:
    try:
        import send2trash.plat_other  # noqa: F401
    except ImportError:
        raise ToolError("send2trash is not installed. Run: pip install send2trash") from None
    return str(_home_trash())


@tool(check=_check)
async def trash(call: Call, paths: Annotated[list[str] | str, "Files or folders."]) -> str | Result:
    """Delete files or folders recoverably, by moving them to the trash. Prefer this to rm."""
    if paths == []:
        raise ToolError("paths is empty. Name what to trash.")
    given = [paths] if isinstance(paths, str) else paths
    return await in_thread(call, lambda checkpoint: _trash_all(call, given, checkpoint))


TOOLS = [trash]
