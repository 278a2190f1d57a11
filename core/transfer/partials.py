"""The operations that gather a large file block by block, and then deliver it."""

import os
import stat
from typing import NamedTuple

from core.transfer.entries import (
    Block,
    CopyError,
    Entry,
    FileProblem,
    Root,
    Size,
    checksum,
)
from core.transfer.placing import (
    DAMAGED,
    Token,
    discard_partial,
    exists,
    give_name,
    partial_name,
    stamp,
)
from core.transfer.tree import Tree, open_file, open_folder

TAKEN_OVER = "its partial file was removed, or taken over by another copy"


class Partial(NamedTuple):
    """Where the blocks of a large file gather: a private folder beside its final place."""

    root: Root
    held: Entry


def claim(root: Root, entry: Entry, token: Token) -> Partial:
    """Start a large file, taking over what an earlier copy left, which can then write no more."""
    with Tree(root) as tree:
        folder, name = tree.locate(entry.path)
        earlier = exists(folder, partial_name(name))
        if not earlier:
            os.mkdir(partial_name(name), 0o700, dir_fd=folder)
        with open_folder(folder, partial_name(name)) as private:
            if earlier:
                _take_over(private, token.encode())
            with open_file(private, token.encode(), "ab") as file:
                status = os.fstat(file.fileno())
                held = file.truncate(min(status.st_size, entry.size))
            disk = os.fstatvfs(private)
        free = disk.f_frsize * (disk.f_bavail if os.geteuid() else disk.f_bfree)
        if disk.f_blocks and (needed := entry.size - held) > free:
            if not held:
                discard_partial(folder, name)
            raise CopyError(f"No space left: a file needs {needed:,} bytes, and {free:,} are free")
    hidden = f"{partial_name(name).decode()}/{token}"
    if not entry.path:
        root = Root(root.folder, ".")
    elif above := entry.path.rpartition("/")[0]:
        hidden = f"{above}/{hidden}"
    return Partial(root, Entry(hidden, "file", held))


def write_block(partial: Partial, offset: Size, block: Block) -> None:
    if checksum(block.data) != block.checksum:
        raise FileProblem(DAMAGED)
    try:
        with Tree(partial.root) as tree, open_file(*tree.locate(partial.held.path), "r+b") as file:
            file.seek(offset)
            file.write(block.data)
            file.flush()
            if hasattr(os, "posix_fadvise"):
                # Starts the write to disk now, so that the final fsync has little left to do.
                os.posix_fadvise(file.fileno(), offset, len(block.data), os.POSIX_FADV_DONTNEED)
    except FileNotFoundError:
        raise FileProblem(TAKEN_OVER) from None


def commit(root: Root, entry: Entry, partial: Partial, overwrite: bool) -> bool:
    """False if the partial file is gone, perhaps because this request has been here before."""
    with Tree(root) as tree, Tree(partial.root) as hidden:
        folder, name = tree.locate(entry.path)
        try:
            private, token = hidden.locate(partial.held.path)
            with open_file(private, token, "r+b") as file:
                stamp(file.fileno(), entry, entry.mode & 0o777)
                os.fsync(file.fileno())
            give_name(private, token, folder, name, overwrite)
        except FileNotFoundError:
            return False
        discard_partial(folder, name)
    return True


def _take_over(private: int, token: bytes) -> None:
    # In a shared folder such as /tmp, someone else may have made it in order to read the file.
    if os.fstat(private).st_uid != os.geteuid():
        raise FileProblem("its partial file belongs to another user")
    for left in os.listdir(private):
        status = os.lstat(left, dir_fd=private)
        # One with a second link was delivered just before a crash, and must not be written to.
        if stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and status.st_mode & 0o200:
            os.rename(left, token, src_dir_fd=private, dst_dir_fd=private)
        else:
            os.unlink(left, dir_fd=private)
