"""The operations that find the destination, and make its folders, links and small files."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from core.transfer.entries import (
    UNFINISHED,
    Block,
    Entry,
    FileProblem,
    Root,
    checksum,
    decode,
    encode,
    entry_of,
    problem_of,
)
from core.transfer.placing import (
    DAMAGED,
    Token,
    discard_partial,
    drafted,
    exists,
    give_name,
    set_mode,
    stamp,
)
from core.transfer.tree import Tree, absolute, identity, open_file, open_folder


class Destination(NamedTuple):
    root: Root
    identities: list[str]  # Of the root, if it exists, and of the folders above it.


def find_destination(typed: str, name: str, marker: Token) -> Destination:
    """An existing folder receives the source as `name`, unless it is that very copy, unfinished."""
    path = absolute(typed)
    if (path / f"{UNFINISHED}{marker}").exists():
        folder, name = path, "."
    elif path.is_dir() or (typed.endswith("/") and name != ".") or path.name == "..":
        folder = path
    else:
        folder, name = path.parent, encode(path.name)
    folder = Path(os.path.realpath(folder))
    present = [above for above in (folder, *folder.parents) if above.exists()]
    if not present[0].is_dir():
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(present[0]))
    if os.path.lexists(top := folder / os.fsdecode(decode(name))):
        present.append(top)
    return Destination(Root(encode(str(folder)), name), [identity(one) for one in present])


def begin(root: Root, top: Entry, marker: Token | None) -> None:
    """The marker lets a repeat resume in a new folder, where `cp` would put a second inside it."""
    os.makedirs(decode(root.folder), exist_ok=True)
    with Tree(root) as tree:
        if top.kind == "folder":
            _make_folder(*tree.locate(""), top)
            if marker:
                with open_file(*tree.locate(f"{UNFINISHED}{marker}"), "wb"):
                    pass


def end(root: Root, marker: Token) -> None:
    with Tree(root) as tree, contextlib.suppress(FileNotFoundError):
        folder, name = tree.locate(f"{UNFINISHED}{marker}")
        os.unlink(name, dir_fd=folder)


def put(root: Root, items: list[tuple[Entry, Block]], overwrite: bool) -> list[str]:
    """Make folders, links and small files. Each gets an answer: its problem, or nothing."""

    def make(tree: Tree, entry: Entry, block: Block) -> None:
        folder, name = tree.locate(entry.path)
        if entry.kind == "folder":
            _make_folder(folder, name, entry)
        elif entry.kind == "link":
            _make_link(folder, name, entry, overwrite)
        else:
            _make_file(folder, name, entry, block, overwrite)

    return _each(root, items, make)


def settle_folders(root: Root, folders: list[Entry]) -> list[str]:
    """Last, because writing into a folder changes its time and needs it to be writable."""

    def settle(tree: Tree, entry: Entry) -> None:
        with open_folder(*tree.locate(entry.path)) as folder:
            status = os.fstat(folder)
            # A folder that was here with other permissions, or is not ours, keeps what it has.
            as_made = status.st_mode & 0o1777 in (_mode_while_filling(entry), entry.mode & 0o1777)
            if as_made and status.st_uid == os.geteuid():
                stamp(folder, entry, entry.mode & 0o1777 | status.st_mode & stat.S_ISGID)

    return _each(root, [(entry,) for entry in folders], settle)


def _each(root: Root, items: Iterable[tuple[object, ...]], act: Callable[..., None]) -> list[str]:
    def attempt(item: tuple[object, ...]) -> str:
        try:
            act(tree, *item)
        except (OSError, FileProblem) as error:
            return problem_of(error)
        return ""

    with Tree(root) as tree:
        return [attempt(item) for item in items]


def _mode_while_filling(entry: Entry) -> int:
    return entry.mode & 0o1777 | 0o700


def _make_folder(above: int, name: bytes, entry: Entry) -> None:
    try:
        os.mkdir(name, 0o700, dir_fd=above)
    except FileExistsError:
        if entry_of("", name, above).kind != "folder":
            raise
        return
    with open_folder(above, name) as folder:
        set_mode(folder, _mode_while_filling(entry) | os.fstat(folder).st_mode & stat.S_ISGID)


def _make_link(folder: int, name: bytes, entry: Entry, overwrite: bool) -> None:
    target = decode(entry.detail)
    if b"\0" in target:
        raise FileProblem("its target is not a path")
    if overwrite:
        with drafted(folder) as draft:
            os.symlink(target, draft, dir_fd=folder)
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    elif not exists(folder, name) or entry_of("", name, folder).detail != entry.detail:
        os.symlink(target, name, dir_fd=folder)
    os.utime(name, ns=(entry.mtime_ns,) * 2, dir_fd=folder, follow_symlinks=False)


def _make_file(folder: int, name: bytes, entry: Entry, block: Block, overwrite: bool) -> None:
    if len(block.data) != entry.size or checksum(block.data) != block.checksum:
        raise FileProblem(DAMAGED)
    with drafted(folder) as draft:
        with open_file(folder, draft, "xb") as file:
            file.write(block.data)
            file.flush()
            stamp(file.fileno(), entry, entry.mode & 0o777)
            if overwrite and exists(folder, name):
                os.fsync(file.fileno())  # A power cut must not lose the old and the new together.
        try:
            give_name(folder, draft, folder, name, overwrite)
        except FileExistsError:
            # The first answer to this request may have been lost.
            with open_file(folder, name) as there:
                if there.read(entry.size + 1) != block.data:
                    raise
    discard_partial(folder, name)
