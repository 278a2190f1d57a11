"""The memory tool: the editor's commands, confined to one folder that the model calls /memories."""

import os
import shutil
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from core import paths
from core.local import editing
from core.local.threads import Checkpoint, in_thread
from core.toolspec import Call, Host, Result, ToolError, tool


def memory_root(host: Host) -> Path:
    chosen = os.environ.get("CLAUDE_MEMORY_DIR")
    root = os.path.expanduser(chosen) if chosen else paths.data_dir(host.program) / "memories"
    return paths.private_dir(Path(os.path.realpath(root)))


def _locate(root: Path, name: str) -> Path:
    parts = PurePosixPath(name).parts
    if parts[:2] != ("/", "memories") or ".." in parts or "\0" in name:
        raise ToolError(f"{name!r} is outside /memories. Use a path such as /memories/notes.md.")
    path = root.joinpath(*parts[2:])
    # The parent counts too: delete and rename act on a link, not on what it points to.
    for step in (path, path.parent) if path != root else ():
        if not Path(os.path.realpath(step)).is_relative_to(root):
            raise ToolError(f"{name} leads outside /memories through a symbolic link.")
    return path


def _movable(root: Path, name: str) -> Path:
    path = _locate(root, name)
    if path == root:
        raise ToolError("/memories itself cannot be deleted or renamed.")
    if not os.path.lexists(path):
        raise ToolError(f"{name} does not exist.")
    return path


def _delete(root: Path, name: str) -> str:
    path = _movable(root, name)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()
    return f"Deleted {name}."


def _rename(root: Path, old_name: str, new_name: str) -> str:
    old, new = _movable(root, old_name), _locate(root, new_name)
    if os.path.lexists(new):
        raise ToolError(f"{new_name} already exists. Delete it first, or choose another name.")
    if new.is_relative_to(old):
        raise ToolError(f"{old_name} cannot be moved into itself.")
    new.parent.mkdir(parents=True, exist_ok=True)
    old.rename(new)
    return f"Renamed {old_name} to {new_name}."


def _check(host: Host) -> str:
    try:
        root = memory_root(host)
    except OSError as error:
        raise ToolError(f"{error}. Set CLAUDE_MEMORY_DIR to a folder that you own.") from None
    if not os.access(root, os.W_OK):
        raise ToolError(f"{root} is read-only. Set CLAUDE_MEMORY_DIR to a folder that you own.")
    return str(root)


@tool(builtin_type="memory_20250818", check=_check)
async def memory(
    call: Call,
    command: Literal["view", "create", "str_replace", "insert", "delete", "rename"],
    path: Annotated[str | None, "/memories, or a path under it."] = None,
    view_range: editing.ViewRange = None,
    file_text: editing.FileText = None,
    old_str: editing.OldStr = None,
    new_str: editing.NewStr = None,
    insert_line: editing.InsertLine = None,
    insert_text: editing.InsertText = None,
    old_path: Annotated[str | None, "rename: what to move."] = None,
    new_path: Annotated[str | None, "rename: where to."] = None,
) -> str | Result:
    """Your notes on this machine, kept between conversations as files under /memories.
    View /memories before a task, and record what will be useful later.
    """
    request = editing.Request(
        command, view_range, file_text, old_str, new_str, insert_line, insert_text
    )

    def work(checkpoint: Checkpoint) -> str | Result:
        root = memory_root(call.host)
        if command == "rename":
            old, new = (
                request.required("old_path", old_path),
                request.required("new_path", new_path),
            )
            return _rename(root, old, new)
        name = request.required("path", path)
        if command == "delete":
            return _delete(root, name)
        return request.carry_out(_locate(root, name), name, call.host.secrets, checkpoint)

    return await in_thread(call, work)


TOOLS = [memory]
