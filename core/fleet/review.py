"""An author does a task and reviewers judge it, until they approve or the rounds run out.

Each step is a task in the ledger, named for its round. After a restart the review runs again
from the top and finds its earlier steps there, so nothing is done twice.
"""

import re

from core import protocol
from core.fleet.tasks import Run, Tasks
from core.store.ledger import Task
from core.toolspec import Json

VERDICT = re.compile(r"(?im)^[ *`#_]*verdict[\W_]+(.*)")
APPROVAL = re.compile(r"(?i)approved?[\s*`_.!]*")
COMMIT = "Commit your work: the reviewers see the commit, not your files."
BRIEF = """\
Review a colleague's work. Judge it; do not change it.

<task>
{task}
</task>

<report author="{author}" round="{round}">
{report}
</report>
{diff}
List each fault that must be fixed. End with one line: `VERDICT: APPROVE` or `VERDICT: CHANGES`."""


def approves(review: str) -> bool:
    """Anything but a clear approval in the last verdict counts against."""
    verdicts = VERDICT.findall(review)
    return bool(verdicts and APPROVAL.fullmatch(verdicts[-1]))


class Stopped(Exception):
    """A step did not finish, so the review cannot."""


class Review:
    def __init__(self, tasks: Tasks, run: Run) -> None:
        self._tasks = tasks
        self._task = run.task
        self._order = run.task.arguments

    async def drive(self) -> None:
        task, tasks = self._task, self._tasks
        tasks.update(task, state="working")
        try:
            approved, report = await self._rounds()
        except Stopped as reason:
            return tasks.finish(task, "cancelled" if task.cancelling else "failed", str(reason))
        return tasks.finish(task, "done" if approved else "failed", report)

    async def _rounds(self) -> tuple[bool, str]:
        order, author = self._order, self._task.worker
        place: Json = {key: order[key] for key in ("cwd", "worktree") if key in order}
        request = f"{order['task']}\n\n{COMMIT}" if place else order["task"]
        for round in range(1, order["rounds"] + 1):
            self._tasks.update(self._task, status=f"round {round}: {author} is working")
            (work,) = await self._step(f"{round}/author", [author], {"task": request, **place})
            repository = work.details.get("repository") or {}
            if order.get("worktree") and repository.get("uncommitted"):
                findings = f"The worktree has uncommitted changes. {COMMIT}"
            else:
                self._tasks.update(self._task, status=f"round {round}: in review")
                brief = BRIEF.format(
                    task=order["task"],
                    author=author,
                    round=round,
                    report=work.result,
                    diff=_diff(repository),
                )
                reviews = await self._step(f"{round}/review", order["reviewers"], {"task": brief})
                against = [review for review in reviews if not approves(review.result)]
                findings = "\n\n".join(f"{r.worker}:\n{r.result}" for r in against or reviews)
                if not against:
                    verdict = f"Approved by {', '.join(order['reviewers'])} in round {round}."
                    return True, f"{verdict}\n\n{author}:\n{work.result}\n\n{findings}"
            request = f"Your work was not approved. Address these findings, then report again.\n\n{findings}"
            request += f"\n\n{COMMIT}" if place else ""
            if not self._remembers(author):
                request = f"{order['task']}\n\nYour last report:\n{work.result}\n\n{request}"
        verdict = f"Not approved: the cap of {order['rounds']} rounds was reached."
        self._tasks.ledger.note(self._task, "router", "cap", verdict)
        return False, f"{verdict}\n\n{author}:\n{work.result}\n\nStill open:\n{findings}"

    def _remembers(self, name: str) -> bool:
        worker = self._tasks.roster.workers.get(name)
        return bool(worker and "session" in (worker.parameters(protocol.DELEGATE) or ()))

    async def _step(self, name: str, workers: list[str], arguments: Json) -> list[Task]:
        parent, tasks = self._task, self._tasks

        steps = tasks.current(tasks.ledger.select("team = ? AND step = ?", parent.team, name))
        begun = {step.worker for step in steps}
        for worker in [] if parent.cancelling else [w for w in workers if w not in begun]:
            if worker not in tasks.roster.workers:
                raise Stopped(f"{worker} is no longer configured.")
            step = Task(
                parent.team, parent.conversation, "call", worker,
                arguments | {"session": f"review-{parent.team}"},
                tool=protocol.DELEGATE, step=name, background=parent.background, details={"ordered": True},
            )  # fmt: skip
            steps.append(tasks.submit(step, tasks.roster.workers[worker], "review"))

        def settled() -> bool:
            tasks.catch_up(steps)
            for step in tasks.current([step for step in steps if not step.ended]):
                if parent.cancelling:
                    tasks.update(step, cancelling=True)
                if step.background or parent.background:
                    tasks.to_background([parent, step])
            return all(step.ended for step in steps)

        while not await tasks.changed.until(settled, 1):
            pass  # Another router may be driving a step.
        if parent.cancelling:
            raise Stopped(f"Cancelled at step {name}.")
        for step in steps:
            if step.state != "done":
                raise Stopped(
                    f"Stopped at step {name}: {step.worker} ({step.state}): {step.result}"
                )
        return steps


def _diff(repository: Json) -> str:
    if not repository.get("diff"):
        return ""
    return f'\n<diff commit="{repository["commit"]}" base="{repository["base"]}">\n{repository["diff"]}\n</diff>\n'
