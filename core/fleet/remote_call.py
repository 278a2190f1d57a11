"""Drives one call to a worker: queue, send, and follow it across lost connections."""

import asyncio

from core import protocol
from core.fleet.following import Follower, complete
from core.fleet.mail import Mail
from core.fleet.tasks import Run, Tasks
from core.tools import Place
from core.toolspec import Json
from mcp_client import Connection, LinkError, ServerError

OUTAGE_IN_FOREGROUND = 15  # Seconds without a link after which the caller stops waiting.
ACKNOWLEDGE_SECONDS = 30
PAUSE_AFTER_ERROR = 5
UNKNOWN_TASK = -32602


class RemoteCall:
    def __init__(self, tasks: Tasks, mail: Mail, run: Run) -> None:
        assert run.worker
        self._tasks, self._run, self._task = tasks, run, run.task
        self._worker = run.worker
        self._place = Place(run.worker.name, bool(run.task.background), run.changed.notify)
        self._deadline: asyncio.TimerHandle | None = None
        self._overdue = False
        self._follower = Follower(tasks, mail, run)

    async def drive(self) -> None:
        task, queues = self._task, self._tasks.queues
        if task.state == "queued":
            queues.join(self._place)
        keeper = asyncio.create_task(self._give_way_in_background())
        try:
            self._restart_deadline()
            if task.state == "queued":
                await self._start()
            while not task.ended:
                await self._attend(await self._reconnected())
        finally:
            keeper.cancel()
            self._follower.close()
            if self._deadline:
                self._deadline.cancel()
            queues.leave(self._place)

    async def _start(self) -> None:
        task, tasks = self._task, self._tasks
        # A connection can prove to be stale only when it is used, so an unsent call goes twice.
        for last_try in (False, True):
            try:
                link = await self._run.changed.unless(
                    lambda: task.cancelling, self._turn_and_link()
                )
                if link is None or task.cancelling:
                    return tasks.finish(task, "never_sent", "it was cancelled before it started")
                if reason := self._obstacle():
                    return tasks.finish(task, "never_sent", reason)
                with tasks.ledger.db.transaction(flush=bool(self._worker.mesh)):
                    tasks.update(
                        task,
                        state="sending",
                        status="",
                        address=self._worker.address,
                        store_id=self._worker.mesh.get("store", ""),
                    )
                self._restart_deadline()
                await self._send(link)
                return None
            except LinkError as error:
                if error.sent:
                    return self._link_lost(error)
                if last_try or task.state == "queued":
                    return tasks.finish(task, "never_sent", str(error), unreachable=True)
                tasks.update(task, state="queued", store_id="")
        return None

    async def _turn_and_link(self) -> Connection:
        while not self._place.admitted:
            self._tasks.update(self._task, status="waiting its turn")
            await self._run.changed.until(lambda: self._place.admitted or self._behind_outage())
            if self._behind_outage():
                await self._worker.connected()
        while True:
            try:
                return await self._worker.connected()
            except LinkError:
                if not (self._task.step == "mail" or self._run.adopted):
                    raise
            # Mail, and work that was accepted before a restart, waits for a worker that is down.
            self._tasks.update(
                self._task, background=True, status="waiting for the worker to come up"
            )
            await self._run.changed.until(self._link)

    def _behind_outage(self) -> bool:
        """Whether a caller is waiting behind work that itself waits for the worker to come up."""
        ahead = self._tasks.queues.head(self._place.machine)
        impatient = not (self._place.admitted or self._task.background or self._task.step == "mail")
        return impatient and self._worker.state == "down" and bool(ahead and ahead.background)

    def _obstacle(self) -> str | None:
        task, worker = self._task, self._worker
        parameters = worker.parameters(task.tool)
        if parameters is None:
            return f"{worker.name} has no `{task.tool}` tool"
        if task.tool != protocol.DELEGATE:
            return None
        if task.details.get("ordered"):
            for name in ("cwd", "worktree"):
                if name in task.arguments and name not in parameters:
                    return f"{worker.name}'s `delegate` does not take `{name}`; researchmesh-worker's does"
        for other in self._tasks.runs.values():
            waiting = other.task
            same_session = waiting.arguments.get("session") == task.arguments.get("session")
            ours = (waiting.conversation, waiting.worker) == (task.conversation, task.worker)
            if waiting.state == "asking" and ours and same_session and not task.background:
                why = f"task {waiting.id} in that session waits for an answer"
                if not task.step:
                    return f"{why}; answer or cancel it first"
                self._stop_waiting(why)  # Nobody could send mail or a review's step again.
        return None

    async def _send(self, link: Connection) -> None:
        task, tasks = self._task, self._tasks
        meta = None
        if task.store_id:
            mesh = {
                "requestId": task.request_id,
                "cancelled": bool(task.cancelling),
                "diff": task.step.endswith("author"),
            }
            meta = {protocol.MESH: mesh}
        call = link.call(task.tool, self._arguments(), meta, self._progressed)
        try:
            if task.store_id:
                async with asyncio.timeout(ACKNOWLEDGE_SECONDS):
                    result: Json | None = await call
            else:
                result = await self._run.changed.unless(lambda: task.cancelling, call)
        except TimeoutError:
            link.drop("it stopped answering")
            raise LinkError("it stopped answering") from None
        except ServerError as error:
            return tasks.finish(task, "failed", f"{task.worker} answered with an error: {error}")
        if result is None:
            tasks.finish(
                task, "cancelled", "The worker was told to stop; it may have done part of the work."
            )
        elif handle := (result.get("_meta") or {}).get(protocol.TASKS, {}).get("handle"):
            tasks.update(task, state="working", remote_id=handle)
        else:
            complete(tasks, task, result)
        return None

    def _arguments(self) -> Json:
        """A `session` is scoped, so that context crosses neither /clear nor two routers."""
        task = self._task
        arguments = dict(task.arguments)
        if task.tool != protocol.DELEGATE:
            return arguments
        if "session" not in (self._worker.parameters(task.tool) or ()):
            if task.details.get("ordered"):
                arguments.pop("session", None)
            return arguments
        session = f"{task.conversation}-{task.worker}-{arguments.get('session') or 'default'}"
        if not task.store_id:
            # Other agents' sessions can be left unusable by a call that did not finish.
            broken = self._tasks.ledger.db.value(
                """SELECT count(*) FROM tasks WHERE conversation = ? AND worker = ?
                   AND state IN ('cancelled', 'unknown') AND tool = ?
                   AND json_extract(arguments, '$.session') IS ?""",
                task.conversation, task.worker, task.tool, arguments.get("session"),
            )  # fmt: skip
            session += f"-{broken}" if broken else ""
        return arguments | {"session": session}

    async def _progressed(self, done: float, total: float | None, message: str | None) -> None:
        count = f"{done:g}/{total:g}" if total else ""
        self._tasks.update(self._task, status=f"{count} {message or ''}".strip()[:500])

    def _link(self) -> Connection | None:
        """The config may have changed, so look for the task's worker afresh."""
        task, roster = self._task, self._tasks.roster
        unsent = task.state == "queued" and roster.workers.get(self._worker.name)
        current = unsent or roster.holder_of(task)
        if current and current.link and not self._worker.link:
            self._worker = self._run.worker = current
        return self._worker.link

    def _link_lost(self, error: LinkError) -> None:
        if self._task.durable:
            self._tasks.update(self._task, status=f"link lost ({error}); reattaching")
            self._tasks.ledger.note(
                self._task, "router", "link", self._tasks.host.secrets.clean(f"lost: {error}")
            )
        else:
            self._tasks.finish(
                self._task, "unknown", f"the link to {self._task.worker} was lost: {error}"
            )

    async def _reconnected(self) -> Connection:
        while not (link := self._link()):
            self._worker.retry_now()
            if not await self._run.changed.until(self._link, OUTAGE_IN_FOREGROUND):
                self._stop_waiting(f"{self._task.worker} cannot be reached ({self._worker.reason})")
        return link

    async def _attend(self, link: Connection) -> None:
        task = self._task
        if task.store_id and task.store_id != self._worker.mesh.get("store"):
            return self._tasks.finish(
                task, "unknown", "the worker's records have been replaced since it was sent"
            )
        try:
            await (
                self._follower.follow(self._worker, link) if task.remote_id else self._send(link)
            )
        except LinkError as error:
            self._link_lost(error)
        except ServerError as error:
            if error.code == UNKNOWN_TASK:
                return self._tasks.finish(
                    task, "unknown", f"{task.worker} no longer knows it: {error}"
                )
            self._tasks.update(task, status=f"asking for its state failed: {error}")
            await asyncio.sleep(PAUSE_AFTER_ERROR)
        return None

    async def _give_way_in_background(self) -> None:
        task, queues = self._task, self._tasks.queues
        await self._run.changed.until(lambda: task.background or task.state == "asking")
        queues.give_up_slot(self._place)
        # A server with Tasks keeps its own order, and one that never answers must not block it.
        await self._run.changed.until(lambda: task.remote_id or self._overdue)
        queues.leave(self._place)

    def _restart_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        seconds = (
            self._worker.server.timeout_seconds
            or self._tasks.host.config_file.last_good.router.timeout_seconds
        )
        self._deadline = asyncio.get_running_loop().call_later(
            seconds, self._deadline_passed, seconds
        )

    def _deadline_passed(self, seconds: float) -> None:
        task, ahead = self._task, self._tasks.queues.head(self._place.machine)
        if task.state == "queued" and not (ahead and ahead.background):
            self._restart_deadline()  # Time spent behind the caller's own calls does not count.
        elif not task.background:
            self._overdue = task.state != "queued"
            self._stop_waiting(f"its {seconds:g} s deadline passed")

    def _stop_waiting(self, why: str) -> None:
        task = self._task
        if not task.background:
            self._tasks.update(task, background=True, details=task.details | {"left": why})
