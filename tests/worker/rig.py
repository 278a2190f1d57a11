"""A client that writes JSON-RPC by hand, so that tests see exactly what is on the wire."""

import contextlib
import json
import uuid

import httpx

from core.protocol import MESH, TASKS
from tests.support.programs import TOKEN
from tests.support.waiting import wait_for

REVISION = "2026-07-28"
WITH_TASKS = {"extensions": {TASKS: {}}}


def unique():
    return uuid.uuid4().hex


def message(method, params, capabilities=WITH_TASKS, id=1):
    meta = {
        "io.modelcontextprotocol/protocolVersion": REVISION,
        "io.modelcontextprotocol/clientCapabilities": capabilities,
    }
    params = params | {"_meta": meta | params.get("_meta", {})}
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def delegation(task, mesh=None, **arguments):
    arguments = {"task": task, "session": unique(), **arguments}
    return {"name": "delegate", "arguments": arguments, "_meta": {MESH: mesh} if mesh else {}}


def text(result):
    (block,) = result["content"]
    return block["text"]


class Wire:
    def __init__(self, url):
        self.url = url
        self.http = httpx.Client(timeout=60, trust_env=False, verify=False)

    def headers(self, method, params):
        name = params.get("taskId") or params.get("name")
        return {
            "Authorization": f"Bearer {TOKEN}",
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
            "MCP-Protocol-Version": REVISION,
            "Mcp-Method": method,
        } | ({"Mcp-Name": name} if name else {})

    @contextlib.contextmanager
    def stream(self, method, params, capabilities=WITH_TASKS):
        """Yields every message of the answer, as it arrives."""
        body = json.dumps(message(method, params, capabilities))
        headers = self.headers(method, params)
        with self.http.stream("POST", self.url, content=body, headers=headers) as response:
            lines = (line.removeprefix("data: ") for line in response.iter_lines())
            yield (json.loads(line) for line in lines if line.startswith("{"))

    def ask(self, method, params=None, capabilities=WITH_TASKS):
        with self.stream(method, params or {}, capabilities) as messages:
            return list(messages)[-1]

    def submit(self, task, mesh=None, capabilities=WITH_TASKS, **arguments):
        answer = self.ask("tools/call", delegation(task, mesh, **arguments), capabilities)
        return answer["result"]["taskId"]

    def get(self, id):
        return self.ask("tasks/get", {"taskId": id})["result"]

    def cancel(self, id):
        return self.ask("tasks/cancel", {"taskId": id})["result"]

    def reaches(self, id, status="completed"):
        return wait_for(lambda: (state := self.get(id))["status"] == status and state, 60)

    def result(self, id):
        return self.reaches(id)["result"]

    def run(self, task, mesh=None, **arguments):
        """An ordinary call, without the Tasks extension."""
        return self.ask("tools/call", delegation(task, mesh, **arguments), {})["result"]


class Held:
    """A task that records each run's pid, and then waits to be let go."""

    def __init__(self, folder):
        self._runs, self._gate = folder / "runs", folder / "gate"
        self.step = f"$ echo $$ >> {self._runs}; until [ -e {self._gate} ]; do sleep 0.05; done"
        self.task = f"{self.step}\nsay let go"

    def runs(self):
        return list(map(int, self._runs.read_text().split())) if self._runs.exists() else []

    def release(self):
        self._gate.touch()
