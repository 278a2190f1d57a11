"""The worker's MCP surface: `delegate`, the Tasks extension, and the router's direct methods."""

import asyncio
import datetime
import uuid
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.subscriptions import SUBSCRIPTION_ID_META_KEY
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from core import VERSION, protocol
from core.local.shell import run_shell
from core.signature import Parameters
from core.store import archive
from core.store.database import StoreError
from core.toolspec import Call, Host, Json, ToolError
from worker.files import add_file_methods
from worker.jobs import Client, Job
from worker.queue import JobQueue, tool_result

Context = ServerRequestContext[Any, Any]
Model = TypeVar("Model", bound=pydantic.BaseModel)
MISSING_CAPABILITY = -32021
POLL_INTERVAL_MS = 500
LONGEST_TASK = 1_000_000
LONGEST_ID = 100
MOST_SHELLS = 32
MOST_FOLLOWED = 1000


def delegate(
    _: None,
    task: Annotated[
        str,
        "The outcome wanted, with all that is needed to reach it.",
        pydantic.Field(pattern=r"\S", max_length=LONGEST_TASK),
    ],
    session: Annotated[
        str | None,
        "Calls that share one go on in one conversation.",
        pydantic.Field(max_length=500),
    ] = None,
    thinking: Annotated[bool | None, "Think harder."] = None,
    cwd: Annotated[str | None, "Folder to work in; its AGENTS.md is loaded."] = None,
    worktree: Annotated[bool | None, "Work in a new git worktree and branch of cwd."] = None,
) -> None:
    """Hand a whole task to the agent on this machine, which has a shell, an editor, Python, a
    browser and more. It returns the agent's final report."""


class MeshOptions(pydantic.BaseModel):
    request_id: str | None = pydantic.Field(None, alias="requestId", max_length=LONGEST_ID)
    cancelled: bool = False
    diff: bool = False


class WantedTasks(pydantic.BaseModel):
    task_ids: list[str] = pydantic.Field([], alias="taskIds", max_length=MOST_FOLLOWED)
    events_after: int | None = pydantic.Field(None, alias="eventsAfter")


class TaskParams(types.RequestParams):
    task_id: str
    events_after: int | None = None
    input_responses: dict[str, Json] = pydantic.Field(default_factory=dict)


class ShellParams(types.RequestParams):
    command: str
    timeout: float = pydantic.Field(gt=0, le=86_400)


class TaskNotification(pydantic.BaseModel):
    method: str = "notifications/tasks"
    params: Json


class Handlers:
    def __init__(self, host: Host, queue: JobQueue) -> None:
        self._host = host
        self._queue = queue
        self._parameters = Parameters(delegate)
        self._shells = asyncio.Semaphore(MOST_SHELLS)

    def server(self, machine: str, outlives_client: bool, problem: str) -> Server[Any]:
        server: Server[Any] = Server(
            "researchmesh-worker", version=VERSION, instructions=f"Machine: {machine}"
        )
        server.add_request_handler("tools/list", types.PaginatedRequestParams, self._list_tools)
        server.add_request_handler("tools/call", types.CallToolRequestParams, self._call_tool)
        server.add_request_handler(
            "subscriptions/listen", types.SubscriptionsListenRequestParams, self._listen
        )
        for method in ("tasks/get", "tasks/update", "tasks/cancel"):
            server.add_request_handler(method, TaskParams, self._task_request)
        server.add_request_handler(protocol.SHELL, ShellParams, self._shell)
        add_file_methods(server, self._host)
        server.extensions[protocol.TASKS] = {}
        server.extensions[protocol.MESH] = {
            "store": self._queue.store.id,
            "outlivesClient": outlives_client,
            "machine": machine,
            "problem": problem,
        }
        return server

    async def _list_tools(self, context: Context, params: object) -> types.ListToolsResult:
        description = " ".join((delegate.__doc__ or "").split())
        offered = types.Tool(
            name=protocol.DELEGATE, description=description, input_schema=self._parameters.schema
        )
        return types.ListToolsResult(tools=[offered])

    async def _call_tool(self, context: Context, params: types.CallToolRequestParams) -> Json:
        given = (params.meta or {}).get(protocol.MESH)
        mesh = _parsed(MeshOptions, given)
        tasks, capabilities = _opted_in(context), context.session.client_capabilities
        questions = tasks and bool(capabilities and capabilities.elicitation)
        client = Client(tasks, questions, router=tasks and bool(given), wants_diff=mesh.diff)
        try:
            if params.name != protocol.DELEGATE:
                raise ValueError(f"Unknown tool: {params.name}")
            arguments = self._host.secrets.clean(self._parameters.validate(params.arguments or {}))
            job = self._queue.submit(Job(mesh.request_id or uuid.uuid4().hex, arguments, client))
        except (ValueError, ToolError, StoreError) as error:
            return {"resultType": "complete", **tool_result(str(error), "failed")}
        if mesh.cancelled:
            self._queue.cancel(job)
        if tasks:
            return {"resultType": "task", **_handle(job)}
        return {"resultType": "complete", **await self._wait_with_progress(context, job)}

    async def _wait_with_progress(self, context: Context, job: Job) -> Json:
        steps = 0
        try:
            while not job.ended:
                seen = job.updated
                if job.status:
                    await context.session.report_progress(steps := steps + 1, None, job.status)
                job = await self._next_state(job, seen)
        except asyncio.CancelledError:
            self._queue.cancel(job)
            raise
        return job.result

    async def _next_state(self, job: Job, seen: float) -> Job:
        """A job that another worker of this account runs can only be polled."""
        while job.updated == seen:
            if self._queue.runs_here(job):
                await job.changed.until(lambda job=job: job.updated != seen)  # type: ignore[misc]
            else:
                await asyncio.sleep(POLL_INTERVAL_MS / 1000)
                job = self._queue.find(job.id) or job
        return job

    async def _task_request(self, context: Context, params: TaskParams) -> Json:
        _require_tasks(context)
        if not (job := self._queue.find(params.task_id)):
            raise MCPError(types.INVALID_PARAMS, "No task has this id.")
        if context.method == "tasks/get":
            return self._state(job, params.events_after)
        if context.method == "tasks/cancel":
            self._queue.cancel(job)
        for key, response in params.input_responses.items():
            if (pending := job.pending.pop(key, None)) and not pending.answer.done():
                pending.answer.set_result(response)
                job.report("working")
        # The router must know that mail in a late reply has not been read.
        return (
            {"_meta": {protocol.MESH: {"ended": True}}} if job.ended and job.client.router else {}
        )

    async def _listen(
        self, context: Context, params: types.SubscriptionsListenRequestParams
    ) -> Json:
        wanted = _parsed(WantedTasks, params.notifications.model_extra)
        if wanted.task_ids:
            _require_tasks(context)
        jobs = [job for id in dict.fromkeys(wanted.task_ids) if (job := self._queue.find(id))]
        meta = {SUBSCRIPTION_ID_META_KEY: context.request_id}

        async def send(method: str, body: Json) -> None:
            notification: Any = TaskNotification(
                method=method, params=body | {"_meta": body.get("_meta", {}) | meta}
            )
            await context.session.send_notification(notification, context.request_id)

        async def follow(job: Job, after: int | None) -> None:
            while True:
                updated, ended, state = job.updated, job.ended, self._state(job, after)
                await send("notifications/tasks", state)
                if ended:
                    return
                if after is not None:
                    after += len(state["_meta"][protocol.MESH]["events"])
                job = await self._next_state(job, updated)

        honoured: Json = {"taskIds": [job.id for job in jobs]} if jobs else {}
        if params.notifications.tools_list_changed:
            honoured["toolsListChanged"] = True
        await send("notifications/subscriptions/acknowledged", {"notifications": honoured})
        await asyncio.gather(*(follow(job, wanted.events_after) for job in jobs))
        if params.notifications.tools_list_changed:
            await asyncio.Future()  # The list never changes, but the stream shows that we are here.
        return {"resultType": "complete", "_meta": meta}

    async def _shell(self, context: Context, params: ShellParams) -> Json:
        call = Call(self._host, Path.cwd(), archive.output_dir(self._queue.store.db, "direct"))
        try:
            if self._shells.locked():
                raise ToolError(f"{MOST_SHELLS} direct commands are already running.")
            async with self._shells:
                done = await run_shell(call, params.command, params.timeout)
        except (ToolError, OSError) as error:
            raise MCPError(types.INVALID_REQUEST, str(error)) from None
        return {
            "exitCode": done.exit_code,
            "output": self._host.secrets.clean(done.output),
            "timedOut": done.timed_out,
        }

    def _state(self, job: Job, events_after: int | None) -> Json:
        state = _handle(job)
        if job.state == "completed":
            state["result"] = {"resultType": "complete", **job.result}
        elif questions := {k: p.request for k, p in job.pending.items() if p.kind == "question"}:
            state["inputRequests"] = questions
        if events_after is not None:
            requests = {key: p.request for key, p in job.pending.items() if p.kind == "mail"}
            state["_meta"] = {
                protocol.MESH: {
                    "events": self._queue.store.events(job, events_after),
                    "requests": requests,
                }
            }
        return state


def _parsed(model: type[Model], given: object) -> Model:
    try:
        return model.model_validate(given or {})
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"])) or "_meta"
        raise MCPError(types.INVALID_PARAMS, f"{where}: {fault['msg']}") from None


def _require_tasks(context: Context) -> None:
    if not _opted_in(context):
        required: Json = {"requiredCapabilities": {"extensions": {protocol.TASKS: {}}}}
        raise MCPError(MISSING_CAPABILITY, "This request needs the Tasks extension.", required)


def _opted_in(context: Context) -> bool:
    capabilities = context.session.client_capabilities
    modern = context.protocol_version in MODERN_PROTOCOL_VERSIONS
    return modern and bool(capabilities and protocol.TASKS in (capabilities.extensions or {}))


def _handle(job: Job) -> Json:
    asking = any(pending.kind == "question" for pending in job.pending.values())
    return {
        "taskId": job.id,
        "status": job.state if job.ended else "input_required" if asking else "working",
        "statusMessage": job.result["content"][0]["text"]
        if job.state == "cancelled"
        else job.status,
        "createdAt": _iso(job.created),
        "lastUpdatedAt": _iso(job.updated),
        "ttlMs": None,
        "pollIntervalMs": POLL_INTERVAL_MS,
    }


def _iso(moment: float) -> str:
    return datetime.datetime.fromtimestamp(moment, datetime.UTC).isoformat(timespec="microseconds")
