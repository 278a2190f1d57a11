"""What can be asked of the fleet. Each order is both a tool for the model and a command."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from core import protocol
from core.conversation import Conversation
from core.fleet import forms, reports
from core.fleet.tasks import Tasks
from core.fleet.worker import Worker
from core.store.ledger import Kind, Task
from core.toolspec import FLEET, Call, Json, Result, Tool, UsageError, summarize, tool

REVIEW_ROUNDS = 3
LISTED_TASKS = 30
HANDOVER_SECONDS = 3

Targets = Annotated[list[str], "Worker names, @tag or all."]
Cwd = Annotated[str | None, "Folder on the worker to work in; its AGENTS.md is loaded."]
Background = Annotated[bool, "Return at once; the result comes in a later message."]


class Orders:
    """A call with no id comes from the user rather than the model."""

    def __init__(
        self, tasks: Tasks, conversation: Conversation, allowed: Collection[str] | None = None
    ) -> None:
        """`allowed` is set under /dagent: only these workers, and no local path."""
        self._tasks = tasks
        self._ledger = tasks.ledger
        self._conversation = conversation
        self.allowed = allowed

    @functools.cached_property
    def tools(self) -> list[Tool]:
        at_once = [
            tool()(order)
            for order in (self.fleet_send, self.fleet_shell, self.fleet_tasks, self.fleet_review)
        ]
        # A copy stays in the local queue, behind the local call that may be making its source.
        return [*(replace(one, machine=FLEET) for one in at_once), tool()(self.fleet_copy)]

    async def call_worker(self, name: str, tool_name: str, call: Call, arguments: Json) -> Result:
        started = self._submit(call, "call", self._targets([name]), arguments, tool=tool_name)
        return await self._in_foreground(call, started)

    async def fleet_send(
        self,
        call: Call,
        targets: Targets,
        task: Annotated[str, "The outcome wanted, complete in itself."],
        background: Background = False,
        colleagues: Annotated[
            list[str] | None, "More workers that the targets may message and put to work."
        ] = None,
        session: Annotated[str | None, "The conversation on each worker to go on with."] = None,
        cwd: Cwd = None,
        worktree: Annotated[bool, "Work in a new git worktree and branch of cwd."] = False,
    ) -> Result:
        """Give one task to many workers at once, and get a recap that groups equal answers.
        The targets can message each other while they work."""
        workers = self._targets(targets)
        members = [*workers, *(self._targets(colleagues) if colleagues else ())]
        arguments = _delegation(task, session=session, cwd=cwd, worktree=worktree)
        started = self._submit(
            call, "call", workers, arguments, members=members, background=background, **_ORDERED
        )
        return await self._see_through(call, started, background, as_recap=True)

    async def ask_each(self, call: Call, targets: list[str], question: str) -> list[Task]:
        """The answers are independent: these workers cannot message each other."""
        started = self._submit(
            call, "call", self._targets(targets), _delegation(question), **_ORDERED
        )
        await self._in_foreground(call, started)
        return started

    async def fleet_shell(
        self,
        call: Call,
        targets: Targets,
        command: str,
        timeout: Annotated[float, "Seconds.", Field(gt=0, le=86_400)] = 120,
    ) -> Result:
        """Run a bash command on workers directly, with no agent, and get each exit code and
        output. It does not wait behind a delegation, so it can look at a busy machine."""
        started = self._submit(
            call, "shell", self._targets(targets), {"command": command, "timeout": timeout}
        )
        return await self._in_foreground(call, started, as_recap=True)

    async def fleet_copy(
        self,
        call: Call,
        source: Annotated[str, "WORKER:/path, or a path on this machine."],
        destination: Annotated[str, "The same. An existing folder receives it by its own name."],
        overwrite: Annotated[bool, "Replace files that exist and differ."] = False,
    ) -> Result:
        """Copy a file or folder to or from a worker, or between two. It is checksummed, and
        repeating a copy that was cut resumes it. The contents do not pass through you."""
        ends = {"from": self._location(call, source), "to": self._location(call, destination)}
        if not (name := ends["to"]["worker"] or ends["from"]["worker"]):
            raise UsageError("Both paths are on this machine. Write a worker's as WORKER:/path.")
        arguments = {"source": source, "destination": destination, "overwrite": overwrite, **ends}
        return await self._in_foreground(
            call, self._submit(call, "copy", self._targets([name]), arguments)
        )

    def _location(self, call: Call, given: str) -> Json:
        """As for scp, a colon before any slash ends a worker's name."""
        name, colon, path = given.partition(":")
        if colon and name and "/" not in name:
            (worker,) = self._targets([self._tasks.roster.named(name).name])
            return {"worker": worker.name, "path": path or "."}
        if self.allowed is not None:
            raise UsageError("This turn is limited to workers, so it cannot use a local path.")
        return {"worker": None, "path": f"{call.path(given)}{'/' * given.endswith('/')}"}

    async def fleet_review(
        self,
        call: Call,
        author: Annotated[str, "The worker that does the task."],
        reviewers: Targets,
        task: str,
        cwd: Annotated[str | None, "A git repository on the author's machine."] = None,
        worktree: Annotated[bool, "With cwd: work in a new worktree and branch."] = True,
        rounds: Annotated[int, Field(ge=1, le=10)] = REVIEW_ROUNDS,
        background: Background = False,
    ) -> Result:
        """Have one worker do a task and others review the result (for a repository, its diff).
        Findings go back to the author until all approve or the rounds run out."""
        writer, *more = self._targets([author])
        judges = [worker for worker in self._targets(reviewers) if worker is not writer]
        if more or not judges:
            raise UsageError("A review needs one author, and at least one other worker to review.")
        if not 1 <= rounds <= 10:
            raise UsageError("A review has from 1 to 10 rounds.")
        arguments = _delegation(task, cwd=cwd, worktree=bool(cwd) and worktree)
        arguments |= {"reviewers": [judge.name for judge in judges], "rounds": rounds}
        started = self._submit(
            call, "review", [writer], arguments, members=[writer, *judges], background=background
        )
        return await self._see_through(call, started, background)

    async def fleet_tasks(
        self,
        call: Call,
        action: Literal["list", "wait", "cancel", "answer"] = "list",
        id: Annotated[str | None, "A task. Without it, wait covers every open task."] = None,
        answer: Annotated[str | None, "The reply to the task's question."] = None,
        timeout: Annotated[float | None, "Longest wait, in seconds.", Field(gt=0)] = None,
    ) -> Result:
        """List this conversation's tasks, wait for one and read its whole result, cancel one,
        or answer its question and wait for it to go on."""
        if action == "list":
            mine = self._ledger.select(
                "conversation = ?", self._conversation.id, limit=LISTED_TASKS
            )
            shown = {task.id: task for task in [*self._open(call), *self._permitted(mine)]}
            return Result(reports.listing(list(shown.values())) or "No tasks.")
        if not id and action != "wait":
            raise UsageError(f"Give the id of the task to {action}.")
        chosen = self._permitted(self._tasks.find(id)) if id else self._open(call)
        if id and not chosen:
            return Result(f"Task {id} is on a withheld worker.", outcome="failed")
        if not chosen:
            return Result("No open tasks.")
        if action == "cancel":
            if not call.id:
                self._tasks.give_up_on(chosen)
            await self._tasks.cancel(chosen, _actor(call))
            report = self._report(call, chosen)
            return replace(report, outcome="done") if all(task.ended for task in chosen) else report
        if action == "answer":
            asking = reports.with_question(chosen)
            reply = forms.from_text(next(iter(asking.questions.values())), answer or "")
            self._tasks.answer(asking, reply, _actor(call))
            chosen = self._permitted([t for t in self._tasks.find(asking.team) if not t.ended])
        if call.id:
            timeout = timeout or call.host.config_file.last_good.router.timeout_seconds
        return await self.wait(call, chosen, self._shown_on(call), timeout, as_recap=not id)

    async def wait(
        self,
        call: Call,
        tasks: list[Task],
        progress: Callable[[list[Task]], None],
        timeout: float | None = None,
        as_recap: bool = False,
    ) -> Result:
        """Wait for tasks that are already in the background. A cancel ends only the wait."""
        stranded: list[Task] = []
        with contextlib.suppress(asyncio.CancelledError):
            await self._tasks.roster.first_connections()
            stranded = [task for task in tasks if self._tasks.stranded(task)]
            tasks = [task for task in self._tasks.current(tasks) if task not in stranded]
            await self._tasks.wait(tasks, reports.ended_or_asking, progress, timeout)
        for task in stranded:
            task.details["stranded"] = True
        return self._report(call, [*tasks, *stranded], as_recap)

    def _targets(self, words: Sequence[str]) -> list[Worker]:
        return self._tasks.roster.targets(words, self.allowed)

    def _permitted(self, tasks: Sequence[Task]) -> list[Task]:
        return [task for task in tasks if self.allowed is None or task.worker in self.allowed]

    def _open(self, call: Call) -> list[Task]:
        """For the user, of every conversation, with the results that nobody has seen yet."""
        if call.id:
            found = self._ledger.open_tasks(self._conversation.id)
            found += [task for task in self._ledger.news(self._conversation.id) if task.ended]
        else:
            found = self._ledger.open_tasks() + self._ledger.select("NOT user_told AND ended")
        return self._permitted(self._tasks.current(found))

    def _submit(
        self,
        call: Call,
        kind: Kind,
        workers: list[Worker],
        arguments: Json,
        members: Sequence[Worker] = (),
        **fields: Any,
    ) -> list[Task]:
        conversation = self._conversation
        with conversation.transaction():
            conversation.save(title="" if call.id else f"{workers[0].name}: {summarize(arguments)}")
            team = self._ledger.new_team(
                conversation.id, list(dict.fromkeys(w.name for w in members))
            )
            # A task on its own has its team's id, so that the user sees only one.
            fields |= {"id": team if len(workers) == 1 else "", "call_id": call.id}
            return [
                self._tasks.submit(
                    Task(team, conversation.id, kind, w.name, arguments, **fields), w, _actor(call)
                )
                for w in workers
            ]

    async def _see_through(
        self, call: Call, tasks: list[Task], background: bool, as_recap: bool = False
    ) -> Result:
        if not background:
            return await self._in_foreground(call, tasks, as_recap)
        # A moment's wait lets the answer say truthfully whether the workers took it.
        with contextlib.suppress(asyncio.CancelledError):  # They go on, and it must say so.
            await self._tasks.wait(tasks, self._tasks.handed_over, timeout=HANDOVER_SECONDS)
        return self._report(call, tasks, as_recap and any(task.ended for task in tasks))

    async def _in_foreground(self, call: Call, tasks: list[Task], as_recap: bool = False) -> Result:
        try:
            await self._tasks.wait(tasks, _nothing_to_wait_for, self._shown_on(call))
        except asyncio.CancelledError:
            await self._tasks.cancel([task for task in tasks if not task.background], _actor(call))
        self._tasks.to_background(tasks)
        return self._report(call, tasks, as_recap)

    def _shown_on(self, call: Call) -> Callable[[list[Task]], None]:
        last = [""]

        def show(tasks: list[Task]) -> None:
            if (text := reports.progress(tasks)) and text != last[0]:
                last[0] = text
                call.progress(text)

        return show

    def _report(self, call: Call, tasks: list[Task], as_recap: bool = False) -> Result:
        reported = [replace(task) for task in tasks if task.conversation == self._conversation.id]
        call.when_saved.append(lambda: self._ledger.mark_model_told(reported))
        self._tasks.announcer.mark_shown(tasks)
        return reports.result_of(tasks, for_model=bool(call.id), as_recap=as_recap)


# Marks arguments that the router wrote, which it may fit to what each `delegate` takes.
_ORDERED: Json = {"tool": protocol.DELEGATE, "details": {"ordered": True}}


def _actor(call: Call) -> str:
    return "model" if call.id else "user"


def _delegation(task: str, **options: Any) -> Json:
    if not task.strip():
        raise UsageError("The task is empty.")
    if options.get("worktree") and not options.get("cwd"):
        raise UsageError("A worktree needs cwd, the repository to branch from.")
    return {"task": task} | {name: value for name, value in options.items() if value}


def _nothing_to_wait_for(tasks: list[Task]) -> bool:
    """Colleagues may be waiting on the one that asks, so a question ends the wait for all."""
    waited_for = [task for task in tasks if not task.ended and not task.background]
    return not waited_for or (
        reports.has_question(tasks) and all(t.state != "queued" for t in waited_for)
    )
