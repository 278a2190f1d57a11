"""Drives a copy between this machine and a worker, or between two workers."""

import asyncio
import contextlib
import re
import time
from collections.abc import Callable

import pydantic
from mcp import types

from core.fleet.tasks import Run, Tasks
from core.fleet.worker import Worker
from core.store.database import StoreError
from core.store.ledger import State
from core.toolspec import Json, UsageError
from core.transfer import wire
from core.transfer.entries import CopyError, FileProblem
from core.transfer.plan import Place
from core.transfer.progress import Progress, amount
from core.transfer.sending import copy
from core.transfer.wire import P, T
from mcp_client import LinkError, ServerError

REQUEST_SECONDS = 120
OUTAGE_SECONDS = 30  # How long a cut link is waited for.
RETRY_SECONDS = 0.25
REDRAW_SECONDS = 0.25


class WorkerEnd:
    """Runs operations on a worker. Each is safe to repeat, so one that is cut is sent again."""

    def __init__(self, worker: Worker, progress: Progress) -> None:
        self._worker = worker
        self._progress = progress
        self._retrying = asyncio.Lock()

    async def __call__(self, operation: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        name, (arguments, result) = self._worker.name, wire.codecs(operation)
        params = {"arguments": arguments.dump_python(args, mode="json")}
        try:
            answer = await self._request(wire.method_of(operation), params)
            value: T = await wire.here(result.validate_python, answer.get("value"))
        except pydantic.ValidationError as error:
            raise CopyError(f"{name} sent a malformed answer: {error.errors()[0]['msg']}") from None
        except ServerError as error:
            if error.code == types.METHOD_NOT_FOUND:
                raise CopyError(
                    f"{name} cannot copy files; update its researchmesh-worker"
                ) from None
            kind = FileProblem if error.code == wire.FILE_PROBLEM else CopyError
            raise kind(f"{error} (on {name})") from None
        return value

    async def _request(self, method: str, params: Json) -> Json:
        with contextlib.suppress(LinkError):
            if link := self._worker.link:
                return await link.request(method, params, REQUEST_SECONDS)
        # One at a time, so that a link which keeps breaking still gets whole requests through.
        async with self._retrying:
            deadline = time.monotonic() + OUTAGE_SECONDS
            while True:
                try:
                    self._progress.waiting_for = self._worker.name
                    link = await self._worker.connected()
                    self._progress.waiting_for = ""
                    return await link.request(method, params, REQUEST_SECONDS)
                except LinkError as error:
                    if time.monotonic() > deadline:
                        raise LinkError(
                            f"The link to {self._worker.name} was lost: {error}"
                        ) from None
                self._worker.retry_now()
                await asyncio.sleep(RETRY_SECONDS)


async def drive_copy(tasks: Tasks, run: Run) -> None:
    task, progress = run.task, Progress()

    async def reach(location: Json) -> Place:
        path = _unescaped(location["path"])
        if not location["worker"]:
            return Place(wire.here, None, path)
        worker = tasks.roster.named(location["worker"])
        if worker is not run.worker:
            run.source = worker
        await worker.connected()
        if not worker.mesh:
            raise UsageError(f"{worker.name} cannot copy files; only researchmesh-worker can")
        return Place(WorkerEnd(worker, progress), worker.name, path)

    async def show_progress() -> None:
        while True:
            # The ledger may be on the very disk that the copy is filling.
            with contextlib.suppress(StoreError):
                tasks.update(task, status=progress.line())
            await asyncio.sleep(REDRAW_SECONDS)

    async def execute() -> None:
        source, destination = await reach(task.arguments["from"]), await reach(task.arguments["to"])
        tasks.update(task, state="working")
        outcome = await copy(source, destination, task.arguments["overwrite"], progress)
        tasks.finish(task, "done" if outcome.complete else "failed", outcome.report)

    def stop(state: State, reason: str, **details: bool) -> None:
        if progress.began_writing:
            arrived = amount(progress.sent + progress.resumed)
            reason += (
                f"\n{arrived} of {amount(progress.total_bytes)} arrived. Repeat the copy to resume."
            )
        tasks.finish(task, state, reason, **details)

    showing = asyncio.create_task(show_progress())
    try:
        await run.changed.unless(lambda: task.cancelling, execute())
    except LinkError as error:
        stop("never_sent" if task.state == "queued" else "failed", str(error), unreachable=True)
    except UsageError as error:
        stop("never_sent", str(error))
    except CopyError as error:
        stop("failed", str(error))
    finally:
        showing.cancel()
    if not task.ended:
        stop("cancelled", "The copy was stopped.")


def _unescaped(path: str) -> str:
    """The ledger holds a byte that is not UTF-8 as an escape, which is how models see it too."""
    return re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda escape: chr(int(escape[1], 16)), path)
