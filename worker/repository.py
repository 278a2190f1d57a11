"""Work in a folder or a git repository: its instructions, its worktree, and what changed."""

import asyncio
import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from core import paths
from core.local.process import require_program, run_program
from core.store.database import short_id
from core.toolspec import Call, Json, ToolError

INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md")
LONGEST_INSTRUCTIONS = 60_000
LONGEST_DIFF = 200_000
GIT_SECONDS = 300


@dataclass(frozen=True)
class Place:
    """Where a session works. It is stored, so that a follow-up goes on in the same place."""

    given: str = ""
    cwd: str = ""
    repository: str = ""
    base: str = ""
    worktree: str = ""
    branch: str = ""


class Repository:
    def __init__(self, call: Call) -> None:
        self._call = call

    async def enter(self, earlier: Place, cwd: str | None, worktree: bool) -> Place:
        given = os.path.realpath(self._call.path(cwd)) if cwd else earlier.given
        if not given:
            if worktree:
                raise ToolError("worktree needs cwd: the git repository to branch from.")
            return Place()
        if not os.path.isdir(given):
            raise ToolError(f"cwd {given} is not a folder on {os.uname().nodename}.")
        place = earlier
        if given != earlier.given or (worktree and not earlier.worktree):
            place = await self._new_place(given, worktree)
        if place.worktree and not os.path.isdir(place.worktree):
            await self._add_worktree(place)
        os.makedirs(place.cwd, exist_ok=True)
        return place

    async def leave(self, place: Place, with_diff: bool) -> tuple[str, Json | None]:
        """A report on the repository, in words and as data."""
        if not place.base:
            return "", None
        top = place.worktree or place.repository
        commit, branch, status = await asyncio.gather(
            self._git(top, "rev-parse", "HEAD"),
            self._git(top, "branch", "--show-current"),
            self._git(top, "status", "--porcelain", "--ignored", "--untracked-files=normal"),
        )
        uncommitted = [line for line in status.splitlines() if not line.startswith("!!")]
        changes = ("diff", "--no-color", "--no-ext-diff", place.base, commit)
        report: Json = {
            "branch": branch,
            "commit": commit,
            "base": place.base,
            "uncommitted": len(uncommitted),
        }
        lines = [f"Branch {branch or '(detached)'}, commit {commit[:12]}, in {top}."]
        if commit != place.base:
            lines.append(await self._git(top, *changes, "--stat", "--stat-count=40"))
        if uncommitted:
            lines += ["Not committed:", *uncommitted[:40]]
        if with_diff:
            diff = await self._git(top, *changes)
            note = f"\n[The diff goes on for {len(diff) - LONGEST_DIFF:,} more characters.]"
            report["diff"] = diff if len(diff) <= LONGEST_DIFF else diff[:LONGEST_DIFF] + note
        if place.worktree and not status and (commit, branch) == (place.base, place.branch):
            lines = [f"Branch {branch}, commit {commit[:12]}: nothing changed."]
            await self._tidy(place)
        return "\n".join(lines), report

    async def _new_place(self, given: str, worktree: bool) -> Place:
        try:
            top, base = (
                await self._git(given, "rev-parse", "--show-toplevel", "HEAD")
            ).splitlines()
        except ToolError as error:
            if worktree:
                raise ToolError(
                    f"A worktree needs a git repository with a commit. {error}"
                ) from None
            return Place(given, given)
        if not worktree:
            return Place(given, given, top, base)
        name = short_id(6)
        folder = (
            paths.private_dir(paths.data_dir(paths.WORKER) / "worktrees")
            / f"{Path(top).name}-{name}"
        )
        cwd = os.path.normpath(folder / os.path.relpath(given, top))
        return Place(given, cwd, top, base, str(folder), f"researchmesh/{name}")

    async def _add_worktree(self, place: Place) -> None:
        exists = await self._git(place.repository, "branch", "--list", place.branch)
        start = (
            ("--force", place.worktree, place.branch)
            if exists
            else ("-b", place.branch, place.worktree, place.base)
        )
        await self._git(place.repository, "worktree", "add", *start)

    async def _tidy(self, place: Place) -> None:
        """Without --force and -D, git itself refuses to discard anything."""
        with contextlib.suppress(ToolError):
            history = await self._git(place.worktree, "reflog", "--format=%H")
            if set(history.split()) <= {place.base}:
                await self._git(place.repository, "worktree", "remove", place.worktree)
                await self._git(place.repository, "branch", "-d", place.branch)

    async def _git(self, folder: str, *arguments: str) -> str:
        argv = [require_program(["git"], "git"), "-C", folder, "--no-optional-locks", *arguments]
        done = await run_program(self._call, argv, timeout=GIT_SECONDS)
        if done.exit_code:
            raise ToolError(
                f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()}"
            )
        return done.stdout.decode(errors="replace").rstrip("\n")


def instructions(place: Place) -> str:
    """The AGENTS.md, or else CLAUDE.md, of each folder from the repository's top down to cwd."""
    if not place.cwd:
        return ""
    cwd, top = Path(place.cwd), Path(place.worktree or place.repository or place.cwd)
    found = []
    for folder in [*reversed([p for p in cwd.parents if p.is_relative_to(top)]), cwd]:
        if path := next((folder / n for n in INSTRUCTION_FILES if (folder / n).is_file()), None):
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                text = file.read(LONGEST_INSTRUCTIONS)
                rest = "\n[It goes on; read the file for the rest.]" if file.read(1) else ""
            found.append(f"Instructions from {path}:\n{text}{rest}")
    return "\n\n".join(found)
