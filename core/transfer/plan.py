"""Works out what a copy has to do, and finds what is in its way, before anything is written."""

import posixpath
from dataclasses import dataclass, field
from typing import NamedTuple

from core.transfer import reading, writing
from core.transfer.entries import (
    BLOCK,
    MOST_ENTRIES,
    CopyError,
    Entry,
    FileProblem,
    checksum,
    encode,
    names_in,
    shown,
)
from core.transfer.progress import Progress
from core.transfer.sides import Side, batches, in_lanes, matches, paired, together
from core.transfer.wire import End

NAMED = 10


class Place(NamedTuple):
    run: End
    worker: str | None
    path: str  # As the user wrote it.


@dataclass
class Plan:
    source: Side
    destination: Side
    top: Entry
    marker: str
    overwrite: bool
    top_is_new: bool = False
    folders: list[Entry] = field(default_factory=list)
    wanted: list[Entry] = field(default_factory=list)
    identical: int = 0
    left_out: dict[str, str] = field(default_factory=dict)  # These three give a reason by path.
    problems: dict[str, str] = field(default_factory=dict)
    obstacles: dict[str, str] = field(default_factory=dict)

    @property
    def target(self) -> str:
        return posixpath.normpath(posixpath.join(*self.destination.root))

    def listed(self, reasons: dict[str, str]) -> str:
        top = posixpath.basename(self.target)
        lines = [f"  {shown(path or top)}: {reasons[path]}" for path in sorted(reasons)[:NAMED]]
        if len(reasons) > NAMED:
            lines.append(f"  and {len(reasons) - NAMED:,} more")
        return "\n".join(lines)


async def make_plan(source: Place, destination: Place, overwrite: bool, progress: Progress) -> Plan:
    progress.stage = "listing"
    plan = await _locate(source, destination, overwrite)
    entries = await _list(plan, progress)
    progress.stage = "comparing with what is there"
    rivals: dict[Entry, Entry] = {}

    async def sort_out(batch: list[Entry]) -> None:
        there = plan.destination
        found = await there.run(reading.look_up, there.root, [entry.path for entry in batch])
        for entry, existing in paired(batch, found):
            if existing and _needs_comparing(plan, entry, existing):
                rivals[entry] = existing
            else:
                _decide(plan, entry, existing, same=False)

    await in_lanes(batches(entries), sort_out)
    await _compare_contents(plan, rivals)
    if plan.obstacles:
        raise CopyError(
            f"Nothing was copied, because of what is at {shown(plan.target)}:\n"
            + plan.listed(plan.obstacles)
        )
    plan.folders = [entry for entry in entries if entry.kind == "folder"]
    return plan


async def _locate(source: Place, destination: Place, overwrite: bool) -> Plan:
    if "\0" in source.path + destination.path:
        raise CopyError("A path cannot hold a NUL character.")
    found = await source.run(reading.find_source, encode(source.path))
    if found.top.path or found.top.kind not in ("file", "folder"):
        raise CopyError(f"{source.path} cannot be copied: {found.top.detail or 'it is no file'}.")
    # The name comes from the user, never from the worker, which could otherwise pick `.bashrc`.
    above, _, name = source.path.rstrip("/").rpartition("/")
    if name in ("", "..") or (name.startswith("~") and name == source.path.rstrip("/")):
        name = "."
    marker = checksum(f"{source.worker} {encode(above)} {encode(name)}".encode())[:16]
    there = await destination.run(
        writing.find_destination, encode(destination.path), encode(name), marker
    )
    if found.identity in there.identities:
        raise CopyError(f"{source.path} cannot be copied onto or into itself.")
    sides = Side(source.run, found.root), Side(destination.run, there.root)
    return Plan(*sides, found.top, marker, overwrite)


async def _list(plan: Plan, progress: Progress) -> list[Entry]:
    """Whatever the source says, the result is a tree: each name once, below a listed folder."""
    entries, after, source = {"": plan.top}, "", plan.source
    while plan.top.kind == "folder" and (
        page := await source.run(reading.list_below, source.root, after)
    ):
        for entry in page:
            after, parent = entry.path, entries.get(entry.path.rpartition("/")[0])
            well_formed = encode(b"/".join(names_in(after))) == after and after not in entries
            if not (well_formed and parent and parent.kind == "folder"):
                raise CopyError(f"The source listed {shown(after)} twice, or outside its folders.")
            entries[after] = entry
        if len(entries) > MOST_ENTRIES:
            raise CopyError(f"It holds over {MOST_ENTRIES:,} entries. Copy parts, or an archive.")
        progress.stage = f"listing: {len(entries):,} found"
    plan.left_out = {e.path: e.detail for e in entries.values() if e.kind == "special"}
    plan.problems = {e.path: e.detail for e in entries.values() if e.kind == "unreadable"}
    return [entry for entry in entries.values() if entry.kind in ("file", "folder", "link")]


def _needs_comparing(plan: Plan, entry: Entry, existing: Entry) -> bool:
    mode_is_due = plan.overwrite and existing.mode != entry.mode & 0o777
    return entry.kind == existing.kind == "file" and entry.size == existing.size and not mode_is_due


def _decide(plan: Plan, entry: Entry, existing: Entry | None, same: bool) -> None:
    if not existing:
        plan.top_is_new |= not entry.path
        if entry.kind != "folder":
            plan.wanted.append(entry)
    elif existing.kind in ("special", "unreadable"):
        plan.obstacles[entry.path] = existing.detail
    elif "folder" in (entry.kind, existing.kind):
        if entry.kind != existing.kind:
            plan.obstacles[entry.path] = f"a {existing.kind} is in the way of a {entry.kind}"
    elif same or (entry.kind == existing.kind == "link" and entry.detail == existing.detail):
        plan.identical += 1
    elif plan.overwrite:
        plan.wanted.append(entry)
    else:
        plan.obstacles[entry.path] = "it exists and differs; use overwrite to replace it"


async def _compare_contents(plan: Plan, rivals: dict[Entry, Entry]) -> None:
    async def small(batch: list[Entry]) -> None:
        ours, theirs = await together(
            plan.source.read([(entry, 0) for entry in batch], False),
            plan.destination.read([(rivals[entry], 0) for entry in batch], False),
        )
        for entry, one, other in zip(batch, ours, theirs, strict=True):
            if one.problem:
                plan.problems[entry.path] = one.problem
            else:
                _decide(plan, entry, rivals[entry], one.checksum == other.checksum)

    async def large(entry: Entry) -> None:
        try:
            same = await matches(plan.source, entry, plan.destination, rivals[entry])
        except FileProblem as problem:
            plan.problems[entry.path] = str(problem)
        else:
            _decide(plan, entry, rivals[entry], same)

    await in_lanes(batches((e for e in rivals if e.size <= BLOCK), with_data=True), small)
    await in_lanes((entry for entry in rivals if entry.size > BLOCK), large)
