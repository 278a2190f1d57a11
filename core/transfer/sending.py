"""Carries out a plan, and says how it went."""

import asyncio
import secrets
import time
from typing import NamedTuple

from core.transfer import partials, writing
from core.transfer.entries import BLOCK, CHANGED, Block, Entry, FileProblem, shown
from core.transfer.plan import Place, Plan, make_plan
from core.transfer.progress import Progress, amount, counted
from core.transfer.sides import LANES, Side, batches, compare, in_lanes, matches, paired


class Outcome(NamedTuple):
    complete: bool
    report: str


async def copy(source: Place, destination: Place, overwrite: bool, progress: Progress) -> Outcome:
    """Raises CopyError when it cannot go on. A file that fails alone does not stop the others."""
    started = time.monotonic()
    plan = await make_plan(source, destination, overwrite, progress)
    progress.total_files, progress.total_bytes = len(plan.wanted), sum(e.size for e in plan.wanted)
    progress.stage, progress.began_writing = "", True
    await _Sender(plan, progress).send_all()
    report = _report(plan, progress, destination.worker, time.monotonic() - started)
    return Outcome(not plan.problems, report)


class _Sender:
    def __init__(self, plan: Plan, progress: Progress) -> None:
        self._plan = plan
        self._progress = progress
        self._run, self._root = plan.destination.run, plan.destination.root
        self._token = secrets.token_hex(8)
        self._in_memory = asyncio.Semaphore(LANES)  # Blocks, over all the files under way.

    async def send_all(self) -> None:
        plan, run, root = self._plan, self._run, self._root
        await run(writing.begin, root, plan.top, plan.marker if plan.top_is_new else None)
        for batch in batches(plan.folders[1:]):
            await self._put([(folder, Block()) for folder in batch])
        small = (entry for entry in plan.wanted if entry.size <= BLOCK)
        await in_lanes(batches(small, with_data=True), self._send_small)
        await in_lanes((entry for entry in plan.wanted if entry.size > BLOCK), self._try_large)
        # Until it is complete, its folders stay writable for the repeat.
        if plan.folders and not plan.problems:
            await run(writing.end, root, plan.marker)
            for batch in batches(reversed(plan.folders)):
                self._note(batch, await run(writing.settle_folders, root, batch))

    async def _send_small(self, batch: list[Entry]) -> None:
        files = [entry for entry in batch if entry.kind == "file"]
        blocks = await self._plan.source.read([(entry, 0) for entry in files], True)
        self._note(files, [block.problem for block in blocks])
        items = [(entry, block) for entry, block in paired(files, blocks) if not block.problem]
        items += [(entry, Block()) for entry in batch if entry.kind == "link"]
        arrived = await self._put(items)
        self._progress.files += len(arrived)
        self._progress.sent += sum(entry.size for entry in arrived)

    async def _put(self, items: list[tuple[Entry, Block]]) -> list[Entry]:
        problems = await self._run(writing.put, self._root, items, self._plan.overwrite)
        return self._note([entry for entry, _ in items], problems)

    def _note(self, entries: list[Entry], problems: list[str]) -> list[Entry]:
        """Record the problems, and return the entries that had none."""
        self._plan.problems |= {
            e.path: problem for e, problem in paired(entries, problems) if problem
        }
        return [entry for entry, problem in paired(entries, problems) if not problem]

    async def _try_large(self, entry: Entry) -> None:
        try:
            await self._send_large(entry)
            self._progress.files += 1
        except FileProblem as problem:
            self._note([entry], [str(problem)])

    async def _send_large(self, entry: Entry) -> None:
        source = self._plan.source
        partial = await self._run(partials.claim, self._root, entry, self._token)
        gathered, held = Side(self._run, partial.root), set()
        async for offset, same in compare(source, entry, gathered, partial.held):
            if same:
                held.add(offset)
                self._progress.resumed += min(BLOCK, entry.size - offset)

        async def send(offset: int) -> None:
            async with self._in_memory:
                (block,) = await source.read([(entry, offset)], True)
                if block.problem or len(block.data) != min(BLOCK, entry.size - offset):
                    raise FileProblem(block.problem or CHANGED)
                await self._run(partials.write_block, partial, offset, block)
                self._progress.sent += len(block.data)

        await in_lanes((at for at in range(0, entry.size, BLOCK) if at not in held), send)
        # Both ends read their file again, which covers the whole way from one disk to the other.
        whole = partial.held._replace(size=entry.size)
        if not await matches(source, entry, gathered, whole):
            raise FileProblem(f"{CHANGED}, here or there")
        if not await self._run(partials.commit, self._root, entry, partial, self._plan.overwrite):
            delivered = entry._replace(version="")
            if not await matches(source, entry, self._plan.destination, delivered):
                raise FileProblem(partials.TAKEN_OVER)


def _report(plan: Plan, progress: Progress, worker: str | None, seconds: float) -> str:
    target = f"{worker}:" * bool(worker) + shown(plan.target)
    size, rate = amount(progress.sent + progress.resumed), amount(progress.sent / seconds)
    files = counted(progress.files, "file")
    if progress.files:
        lines = [
            f"Copied {files} ({size}) to {target} in {seconds:.1f} s, {rate}/s. Checksums match."
        ]
    else:
        lines = [f"Copied no files to {target}."]
    if progress.resumed:
        lines.append(f"Resumed: {amount(progress.resumed)} had already arrived.")
    if plan.identical:
        lines.append(f"Skipped {counted(plan.identical, 'identical file')}.")
    if plan.left_out:
        lines += ["Left out:", plan.listed(plan.left_out)]
    if plan.problems:
        lines += ["Not copied (repeat the copy to try these again):", plan.listed(plan.problems)]
    return "\n".join(lines)
