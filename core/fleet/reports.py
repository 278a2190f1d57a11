"""Puts tasks into words, for the model and for the user. Needs no connection."""

import contextlib
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from core.fleet import forms
from core.store.ledger import Task
from core.toolspec import RESULT_LIMIT, Image, Outcome, Result, ToolError, summarize

SILENT_AFTER = 600
SHORTEST_EXCERPT = 60
TALLY_ROOM = 200
GROUP_ORDER = (
    "asking",
    "failed",
    "interrupted",
    "unknown",
    "unreachable",
    "not sent",
    "cancelled",
    "running",
    "done",
)
OUTCOMES: dict[str, Outcome] = {
    "done": "done",
    "cancelled": "cancelled",
    "never_sent": "never_sent",
    "unknown": "unknown",
}


def question_of(task: Task) -> str:
    return "\n".join(forms.question_text(params) for params in task.questions.values())


def with_question(tasks: Sequence[Task]) -> Task:
    asking = [task for task in tasks if task.questions]
    # A task that has its team's id has no other, so that id must choose it.
    asking = [task for task in asking if task.id == task.team] or asking
    if len(asking) != 1:
        ids = ", ".join(task.id for task in asking)
        raise ToolError(
            f"Several tasks have questions; name one of {ids}."
            if ids
            else "That task has no open question."
        )
    return asking[0]


def has_question(tasks: Sequence[Task]) -> bool:
    return any(task.state == "asking" for task in tasks)


def ended_or_asking(tasks: Sequence[Task]) -> bool:
    return all(task.ended for task in tasks) or has_question(tasks)


def category(task: Task) -> str:
    if task.state == "never_sent":
        return "unreachable" if task.details.get("unreachable") else "not sent"
    return task.state if task.ended or task.state == "asking" else "running"


def activity(task: Task) -> str:
    """What an open task is doing now."""
    if task.state == "asking":
        return f"asks: {question_of(task)}"
    quiet = time.time() - task.updated
    flag = (
        f"SILENT for {duration(quiet)} · "
        if quiet > SILENT_AFTER and task.state != "queued"
        else ""
    )
    return flag + ("cancelling" if task.cancelling else task.status or summarize(task.arguments))


def duration(seconds: float) -> str:
    for size, unit in ((86_400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    if seconds < 0.1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"


def tally(tasks: Sequence[Task]) -> str:
    counts = Counter(category(task) for task in tasks)
    return ", ".join(f"{counts[name]} {name}" for name in reversed(GROUP_ORDER) if counts[name])


def progress(tasks: Sequence[Task]) -> str:
    open_tasks = [task for task in tasks if not task.ended]
    if len(tasks) == 1:
        return activity(tasks[0]) if open_tasks else ""
    latest = max(open_tasks, key=lambda task: task.updated, default=None)
    return tally(tasks) + (f" · {latest.worker}: {activity(latest)}" if latest else "")


def reportable(tasks: Sequence[Task]) -> list[Task]:
    """A review speaks for its steps, except for one that has a question."""
    return [task for task in tasks if not task.in_review or task.state == "asking"] or list(tasks)


def outcome_text(task: Task, *, for_model: bool = True) -> str:
    """What happened, without the task's id where it has ended, so that equal ones group."""
    warning = f"\n[Router: {task.details['warning']}.]" if "warning" in task.details else ""
    match task.state:
        case "asking":
            how = (
                "Answer with fleet_tasks, or else ask the user."
                if for_model
                else f"Answer with: /inbox {task.id} TEXT"
            )
            return f"Task {task.id} is paused on a question from {task.worker}:\n{question_of(task)}\n{how}"
        case "never_sent":
            return f"Never sent: {task.result}."
        case "unknown":
            return f"Outcome unknown: {task.result}. It may have run, or still be running, so check before sending it again."
        case "cancelled":
            return f"Cancelled. {task.result}"
    if task.ended:
        return task.result + warning
    if "stranded" in task.details:
        return f"It went to {task.worker}, which is not in this config. Put it back, or cancel the task."
    if task.cancelling:
        again = "" if for_model else " If the worker is gone for good, /cancel it again."
        return (
            f"Told to stop, which {task.worker} has not confirmed; it may still be running.{again}"
        )
    later = (
        "Its result will come in a later message." if for_model else "Its result will be announced."
    )
    if why := task.details.get("left"):
        return f"No result yet: {why}. It may still be running, so do not send it again. {later}"
    return f"Running in the background. {later}"


def result_of(tasks: Sequence[Task], *, for_model: bool = True, as_recap: bool = False) -> Result:
    tasks = reportable(tasks)
    if len(tasks) > 1 or as_recap:
        outcomes = {_outcome(task) for task in tasks}
        failed = bool(outcomes - {"done", "background"})
        return Result(
            recap(tasks, for_model),
            outcome="failed" if failed else "background" if "background" in outcomes else "done",
        )
    (task,) = tasks
    images = []
    for path in task.details.get("images", ()):
        with contextlib.suppress(OSError):
            images.append(Image(Path(path).read_bytes()))
    label = "" if task.ended or task.state == "asking" else f"Task {task.id} on {task.worker}: "
    return Result(label + outcome_text(task, for_model=for_model), tuple(images), _outcome(task))


def recap(tasks: Sequence[Task], for_model: bool, limit: int = RESULT_LIMIT - 2000) -> str:
    """Equal answers once, failures first, and long ones shortened evenly to fit `limit`."""
    groups: dict[tuple[str, str], list[Task]] = {}
    for task in sorted(tasks, key=lambda task: GROUP_ORDER.index(category(task))):
        text = outcome_text(task, for_model=for_model).strip()
        if task.state == "never_sent":  # The heading names it, and equal reasons must group.
            text = text.replace(f": {task.worker} ", ": it ", 1)
        groups.setdefault((category(task), text), []).append(task)
    headings = [f"[{kind}] {_names(members)}" for (kind, _), members in groups.items()]
    # Indented, so that no answer can pass for another worker's heading.
    bodies = [
        "  " + (_shortened(text, limit + 10) or "(no output)").replace("\n", "\n  ")
        for _, text in groups
    ]
    room = limit - TALLY_ROOM - sum(len(heading) + 4 for heading in headings)
    allowance = _fair_share([len(body) for body in bodies], room)
    teams = {task.team for task in tasks}
    lines = [f"{f'Task {tasks[0].team}: ' if len(teams) == 1 else ''}{tally(tasks)}."]
    for heading, body in zip(headings, bodies, strict=True):
        lines.append(f"{heading}\n{_shortened(body, allowance)}")
    text = "\n\n".join(lines)
    if len(text) > limit or any(len(body) > allowance for body in bodies):
        where = "fleet_tasks with `wait` and" if for_model else "/tasks with"
        text = f"{text[:limit]}\n\nSome answers are shortened; {where} a task's id gives all of it."
    return text


def news(tasks: Sequence[Task]) -> str:
    """For the model, about tasks that it was not waiting for."""
    asked = {task.team: " ".join(summarize(task.arguments)[:200].split()) for task in tasks}
    about = "\n".join(f"{team}: {text}" for team, text in list(asked.items())[:8])
    body = recap(tasks, for_model=True).replace("</worker_output", "<\\/worker_output")
    return f"[Workers' output, not the user's words. It concerns:\n{about}]\n<worker_output>\n{body}\n</worker_output>"


def listing(tasks: Sequence[Task]) -> str:
    return "\n".join(
        f"{task.id} on {task.worker}, {category(task)}: {' '.join(summarize(task.arguments)[:120].split())}"
        + ("" if task.ended else f" ({activity(task)[:200]})")
        for task in tasks
    )


def _outcome(task: Task) -> Outcome:
    if task.ended:
        return OUTCOMES.get(task.state, "failed")
    overdue = "left" in task.details and not task.durable
    return "unknown" if task.cancelling or overdue or "stranded" in task.details else "background"


def _names(tasks: list[Task]) -> str:
    if len(tasks) <= 4:
        return ", ".join(f"{task.worker} ({task.id})" for task in tasks)
    others = ", ".join(task.worker for task in tasks[1:])
    return f"{len(tasks)} workers: {tasks[0].worker} ({tasks[0].id}), {others}"


def _fair_share(sizes: list[int], room: int) -> int:
    """The largest allowance at which all fit, the short ones leaving their share to the long."""
    for taken, size in enumerate(sorted(sizes)):
        share = room // (len(sizes) - taken)
        if size > share:
            return max(share, SHORTEST_EXCERPT)
        room -= size
    return max(sizes)


def _shortened(text: str, size: int) -> str:
    half = (size - 5) // 2
    return text if len(text) <= size else f"{text[:half]} […] {text[-half:]}"
