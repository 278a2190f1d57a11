"""Work in a folder or a git repository: its instructions, its worktree, and what changed."""

import asyncio
import contextlib
import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from core import paths
from core.local.process import require_program, run_program
from core.store.database import short_id
from core.toolspec import Call, Json, ToolError

INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md")
LONGEST_INSTRUCTIONS = 60_000
LONGEST_DIFF = 200_000
FILES_LISTED = 40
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
        if cwd and "\0" in cwd:
            raise ToolError("cwd cannot hold a NUL character.")
        given = os.path.realpath(self._call.path(cwd)) if cwd else earlier.given
        if not given:
            if worktree:
                raise ToolError("worktree needs cwd: the git repository to branch from.")
            return Place()
        if not os.path.isdir(given):
            raise ToolError(f"cwd {given} is not a folder on {os.uname().nodename}.")
        place = earlier
        if given != earlier.given or (worktree and not earlier.worktree):
            place = await self._new_place(given, worktree, earlier)
        if place.worktree and not os.path.isdir(place.worktree):
            await self._add_worktree(place)
        os.makedirs(place.cwd, exist_ok=True)
        return place

    async def leave(self, place: Place, with_diff: bool) -> tuple[str, Json | None]:
        """A report on the repository, in words and as data."""
        top = place.worktree or place.repository
        if not (top and (commit := await self._head(top))):
            return "", None
        branch, status = await asyncio.gather(
            self._git(top, "branch", "--show-current"),
            self._git(top, "status", "--porcelain", "--ignored", "--untracked-files=normal"),
        )
        uncommitted = [line for line in status.splitlines() if not line.startswith("!!")]
        # A repository that began with no commit is compared with the empty tree.
        base = place.base or await self._git(top, "hash-object", "-t", "tree", os.devnull)
        changes = ("diff", "--no-color", "--no-ext-diff", base, commit)
        report: Json = {
            "branch": branch,
            "commit": commit,
            "base": base,
            "uncommitted": len(uncommitted),
        }
        lines = [f"Branch {branch or '(detached)'}, commit {commit[:12]}, in {top}."]
        if commit != base:
            lines.append(await self._git(top, *changes, "--stat", f"--stat-count={FILES_LISTED}"))
        if uncommitted:
            lines += ["Not committed:", *uncommitted[:FILES_LISTED]]
        if len(uncommitted) > FILES_LISTED:
            lines.append(f"… and {len(uncommitted) - FILES_LISTED:,} more.")
        if with_diff:
            report["diff"] = await self._diff(top, changes)
        unchanged = not status and (commit, branch) == (base, place.branch)
        if place.worktree and unchanged and await self._tidy(place):
            lines = [f"Branch {branch}, commit {commit[:12]}: nothing changed."]
        return "\n".join(lines), report

    async def _diff(self, top: str, changes: tuple[str, ...]) -> str:
        """Through a file, because one commit may hold gigabytes."""
        with tempfile.NamedTemporaryFile("r", encoding="utf-8", errors="replace") as file:
            await self._git(top, *changes, f"--output={file.name}")
            diff = file.read(LONGEST_DIFF)
            note = f"\n[The diff goes on: it has {os.path.getsize(file.name):,} bytes in all.]"
            return diff + note if file.read(1) else diff.rstrip("\n")

    async def _head(self, folder: str) -> str:
        """Empty if nothing has been committed."""
        return await self._git(folder, "rev-parse", "--revs-only", "HEAD")

    async def _new_place(self, given: str, worktree: bool, earlier: Place) -> Place:
        try:
            top = await self._git(given, "rev-parse", "--show-toplevel")
        except ToolError as error:
            if worktree:
                raise ToolError(f"A worktree needs a git repository. {error}") from None
            return Place(given, given)
        inside = os.path.relpath(given, top)
        if earlier.worktree and top in (earlier.repository, os.path.realpath(earlier.worktree)):
            return replace(earlier, given=given, cwd=str(Path(earlier.worktree, inside)))
        base = await self._head(top)
        if not worktree:
            return Place(given, given, top, earlier.base if top == earlier.repository else base)
        if not base:
            raise ToolError(f"A worktree needs a commit to branch from, and {top} has none.")
        name = short_id(6)
        folder = (
            paths.private_dir(paths.data_dir(paths.WORKER) / "worktrees")
            / f"{Path(top).name}-{name}"
        )
        return Place(given, str(folder / inside), top, base, str(folder), f"researchmesh/{name}")

    async def _add_worktree(self, place: Place) -> None:
        exists = await self._git(place.repository, "branch", "--list", place.branch)
        start = (
            ("--force", place.worktree, place.branch)
            if exists
            else ("-b", place.branch, place.worktree, place.base)
        )
        await self._git(place.repository, "worktree", "add", *start)

    async def _tidy(self, place: Place) -> bool:
        """Remove a clean worktree, unless it holds something that `git status` does not show."""
        with contextlib.suppress(ToolError):
            history, files, in_use = await asyncio.gather(
                self._git(place.worktree, "reflog", "--format=%H"),
                self._git(place.worktree, "ls-files", "-v"),
                asyncio.to_thread(_in_use, place.worktree),
            )
            all_watched = all(line.startswith("H ") for line in files.splitlines())
            if set(history.split()) == {place.base} and all_watched and not in_use:
                # Without --force and -D, git itself refuses to discard anything.
                await self._git(place.repository, "worktree", "remove", place.worktree)
                await self._git(place.repository, "branch", "-d", place.branch)
        return not os.path.isdir(place.worktree)

    async def _git(self, folder: str, *arguments: str) -> str:
        argv = [require_program(["git"], "git"), "-C", folder, "--no-optional-locks", *arguments]
        done = await run_program(self._call, argv, timeout=GIT_SECONDS)
        if done.exit_code:
            raise ToolError(
                f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()}"
            )
        return done.stdout.decode(errors="replace").rstrip("\n")


def _in_use(folder: str) -> bool:
    """A job left running there may not have written its output yet."""
    real = os.path.realpath(folder)
    places = (process.info["cwd"] for process in psutil.process_iter(["cwd"]))
    return any(place and Path(place).is_relative_to(real) for place in places)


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
