"""A shell command on one of our workers, with no model and no place in its queue."""

from core import protocol
from core.fleet.tasks import Run, Tasks
from mcp_client import LinkError, ServerError

GRACE_SECONDS = 15


async def drive_shell(tasks: Tasks, run: Run) -> None:
    task, worker = run.task, run.worker
    assert worker

    async def execute() -> None:
        link = await worker.connected()
        if not worker.mesh:
            return tasks.finish(
                task, "never_sent", "it cannot run direct commands; only researchmesh-worker can"
            )
        tasks.update(task, state="working")
        timeout = task.arguments["timeout"]
        answer = await link.request(protocol.SHELL, task.arguments, timeout + GRACE_SECONDS)
        code = answer.get("exitCode")
        ending = f"stopped after {timeout:g} s" if answer.get("timedOut") else f"exit {code}"
        text = f"{answer['output'].rstrip()}\n[{ending}]".lstrip("\n")
        return tasks.finish(
            task, "done" if code == 0 and not answer.get("timedOut") else "failed", text
        )

    try:
        await run.changed.unless(lambda: task.cancelling, execute())
    except LinkError as error:
        tasks.finish(task, "unknown" if error.sent else "never_sent", str(error), unreachable=True)
    except ServerError as error:
        tasks.finish(task, "failed", str(error))
    if not task.ended:
        tasks.finish(task, "cancelled", "The command was told to stop.")
