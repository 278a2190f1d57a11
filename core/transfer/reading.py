"""The operations that only look: finding, listing, reading and checksumming."""

import bisect
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from core.transfer.entries import (
    BLOCK,
    CHANGED,
    UNFINISHED,
    Block,
    CopyError,
    Entry,
    FileProblem,
    Root,
    Size,
    checksum,
    decode,
    encode,
    entry_of,
    names_in,
    problem_of,
    version_of,
)
from core.transfer.tree import Tree, absolute, identity, open_file

PAGE = 10_000
MOST_READ = 32 * BLOCK  # For checksums alone; it keeps each request short.


class Source(NamedTuple):
    root: Root
    top: Entry
    identity: str


def find_source(typed: str) -> Source:
    """A link that the user names is followed. Those inside a folder are not."""
    absolute(typed).stat()  # So that an error names the whole path.
    path = Path(os.path.realpath(absolute(typed)))
    root = Root(encode(str(path.parent)), encode(path.name or "."))
    top = entry_of("", bytes(path))
    if top.kind == "folder":
        os.scandir(path).close()  # One that cannot be listed must not pass for empty.
    return Source(root, top, identity(path))


def list_below(root: Root, after: str) -> list[Entry]:
    """The next page of what a folder holds, parents first. An empty page is the last."""
    top = os.path.join(decode(root.folder), decode(root.name))
    return list(itertools.islice(_walk(top, names_in(after)), PAGE))


def _walk(top: bytes, after: list[bytes]) -> Iterator[Entry]:
    def listing(folder: bytes, past: bytes = b"") -> list[bytes]:
        names = sorted(os.listdir(os.path.join(top, folder)))
        return [os.path.join(folder, name) for name in names[bisect.bisect(names, past) :]][::-1]

    pending: list[bytes] = []
    for depth, name in enumerate(after):
        pending += listing(b"/".join(after[:depth]), name)
    # The last page's final entry is visited again for its children, and not repeated.
    pending.append(last := b"/".join(after))
    while pending:
        path = pending.pop()
        try:
            entry = entry_of(encode(path), os.path.join(top, path))
            if os.path.basename(path).startswith(UNFINISHED.encode()):
                entry = Entry(entry.path, "special", detail="it is part of an unfinished copy")
            elif entry.kind == "folder":
                pending += listing(path)
        except OSError as error:
            entry = Entry(encode(path), "unreadable", detail=problem_of(error))
        if path != last:
            yield entry


def look_up(root: Root, paths: list[str]) -> list[Entry | None]:
    """What is at each path now."""

    def look(path: str) -> Entry | None:
        try:
            folder, name = tree.locate(path)
            return entry_of(path, name, folder)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            return Entry(path, "unreadable", detail=problem_of(error))

    with Tree(root) as tree:
        return [look(path) for path in paths]


def read_blocks(root: Root, wanted: list[tuple[Entry, Size]], with_data: bool) -> list[Block]:
    """The block at each offset, provided that the file is still the version that was listed."""
    total = sum(max(0, min(BLOCK, entry.size - offset)) for entry, offset in wanted)
    if total > (BLOCK if with_data else MOST_READ):
        raise CopyError(f"{total:,} bytes is too much for one request.")

    def read(entry: Entry, offset: int) -> Block:
        try:
            data = _read(tree, entry, offset)
        except (OSError, FileProblem) as error:
            return Block(problem=problem_of(error))
        return Block(checksum(data), data if with_data else b"")

    with Tree(root) as tree:
        return [read(entry, offset) for entry, offset in wanted]


def _read(tree: Tree, entry: Entry, offset: int) -> bytes:
    length = max(0, min(BLOCK, entry.size - offset))
    with open_file(*tree.locate(entry.path)) as file:
        file.seek(offset)
        data = file.read(length)
        # A write through a mapping, or within one clock tick, leaves the version as it was. So a
        # small file is read twice here, and a large one again when all of it has been sent.
        torn = entry.size <= BLOCK and os.pread(file.fileno(), length, offset) != data
        if entry.version and (torn or version_of(os.fstat(file.fileno())) != entry.version):
            raise FileProblem(CHANGED)
        if len(data) != length or (offset + length == entry.size and file.read(1)):
            raise FileProblem("its contents are not of its stated size")
    return data
