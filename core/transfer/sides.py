"""One side of a copy as its driver sees it, and how work is batched and overlapped."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from core.transfer import reading
from core.transfer.entries import BLOCK, Block, CopyError, Entry, FileProblem, Root
from core.transfer.wire import End

T = TypeVar("T")
U = TypeVar("U")
LANES = 4
ENTRY_WEIGHT = 4096  # Bounds the files in a batch, and so the time that it takes.


@dataclass(frozen=True)
class Side:
    run: End
    root: Root

    async def read(self, wanted: list[tuple[Entry, int]], with_data: bool) -> list[Block]:
        blocks = await self.run(reading.read_blocks, self.root, wanted, with_data)
        return [block for _, block in paired(wanted, blocks)]


def paired(asked: Sequence[T], answers: Sequence[U]) -> Iterator[tuple[T, U]]:
    if len(asked) != len(answers):
        raise CopyError(f"A worker gave {len(answers)} answers to {len(asked)} questions.")
    return zip(asked, answers, strict=True)


def batches(entries: Iterable[Entry], with_data: bool = False) -> Iterator[list[Entry]]:
    """As many at a time as fit in one request."""
    batch: list[Entry] = []
    room = BLOCK
    for entry in entries:
        weight = ENTRY_WEIGHT + len(entry.path) + len(entry.detail) + entry.size * with_data
        if batch and weight > room:
            yield batch
            batch, room = [], BLOCK
        batch.append(entry)
        room -= weight
    if batch:
        yield batch


async def together(*jobs: Awaitable[T]) -> list[T]:
    """The first failure stops the rest, and is raised as itself."""
    running = [asyncio.ensure_future(job) for job in jobs]
    try:
        return await asyncio.gather(*running)
    finally:
        for job in running:
            job.cancel()
        await asyncio.gather(*running, return_exceptions=True)


async def in_lanes(items: Iterable[T], work: Callable[[T], Awaitable[None]]) -> None:
    remaining = iter(items)

    async def lane() -> None:
        for item in remaining:
            await work(item)

    await together(*(lane() for _ in range(LANES)))


async def compare(
    source: Side, ours: Entry, other: Side, theirs: Entry
) -> AsyncIterator[tuple[int, bool]]:
    """Each block's offset, as far as `theirs` goes, and whether the two hold the same there."""
    for start in range(0, theirs.size, reading.MOST_READ):
        offsets = range(start, min(start + reading.MOST_READ, theirs.size), BLOCK)
        wanted, found = await together(
            source.read([(ours, offset) for offset in offsets], False),
            other.read([(theirs, offset) for offset in offsets], False),
        )
        for offset, one, another in zip(offsets, wanted, found, strict=True):
            if one.problem:
                raise FileProblem(one.problem)
            yield offset, one.checksum == another.checksum


async def matches(source: Side, ours: Entry, other: Side, theirs: Entry) -> bool:
    """For two files of one size."""
    async for _, same in compare(source, ours, other, theirs):
        if not same:
            return False
    return True
