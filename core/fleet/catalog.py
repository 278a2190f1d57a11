"""What the model is told of the workers: their tools, and a line on each machine."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass, replace

from core import events, protocol
from core.fleet.orders import Orders
from core.fleet.roster import Roster
from core.fleet.schemas import Adapted, adapt
from core.fleet.worker import Worker
from core.tools import namespaced
from core.toolspec import Call, Json, Result, Tool

MOST_LOADED_TOOLS = 40  # Past this, schemas wait behind tool search.
LOADED_DELEGATE_BYTES = 6000
LONGEST_DESCRIPTION = 4000


@dataclass(frozen=True)
class RemoteTool:
    name: str
    worker: str
    original_name: str
    description: str
    adapted: Adapted


class Catalog:
    def __init__(self, roster: Roster, emit: events.Emit) -> None:
        self._roster = roster
        self._emit = emit
        self._by_worker: dict[str, tuple[object, list[RemoteTool]]] = {}
        self._offer: tuple[object, list[Tool]] = (None, [])

    def tools(self, orders: Orders) -> list[Tool]:
        """In config order, and the same objects while nothing changes."""
        workers = self._roster.workers.values()
        allowed = [w for w in workers if orders.allowed is None or w.name in orders.allowed]
        remote = [self._remote_tools(worker) for worker in allowed]
        if self._offer[0] != (orders, remote):
            tools = [_as_tool(one, orders) for tools in remote for one in tools]
            self._offer = ((orders, remote), [*orders.tools, *_deferred_if_many(tools)])
        return self._offer[1]

    def machines(self) -> list[str]:
        """One line for each kind of machine, so that a hundred alike cost little."""
        alike: dict[str, list[str]] = {}
        few = len(self._roster.workers) <= MOST_LOADED_TOOLS
        for worker in self._roster.workers.values():
            tags = " ".join(f"@{tag}" for tag in worker.server.tags)
            count = f"({len(worker.tools)} tools)" if len(worker.tools) > 1 else ""
            about = [worker.server.description, tags, _machine(worker) if few else "", count]
            alike.setdefault(" ".join(filter(None, about)), []).append(worker.name)
        return [f"- {', '.join(names)}: {about}".rstrip(": ") for about, names in alike.items()]

    def explain(self, orders: Orders) -> Callable[[str], str | None]:
        """Why a tool that the model names is not on offer."""

        def reason(name: str) -> str | None:
            worker = self._roster.workers.get(name.partition("__")[0])
            if orders.allowed is not None and not (worker and worker.name in orders.allowed):
                return f"{name} is withheld: this turn is limited to {', '.join(orders.allowed)}."
            if worker and worker.state != "up":
                return f"{worker.name} is {worker.state}: {worker.reason or 'no answer yet'}."
            return None

        return reason

    def _remote_tools(self, worker: Worker) -> list[RemoteTool]:
        source = (worker.server, worker.tools, _machine(worker))
        known = self._by_worker.get(worker.name)
        if not known or known[0] != source:
            known = self._by_worker[worker.name] = (source, self._adapt_all(worker))
        return known[1]

    def _adapt_all(self, worker: Worker) -> list[RemoteTool]:
        tools: dict[str, RemoteTool] = {}
        heading = [f"[worker: {worker.name}]", worker.server.description, _machine(worker)]
        for listed in worker.tools:
            name = namespaced(worker.name, listed["name"])
            own_words = (listed.get("description") or "")[:LONGEST_DESCRIPTION]
            description = " ".join(filter(None, [*heading, own_words]))
            try:
                tools.setdefault(
                    name,
                    RemoteTool(
                        name, worker.name, listed["name"], description, adapt(listed["inputSchema"])
                    ),
                )
            except ValueError as reason:
                self._emit(
                    events.Notice(
                        f"{worker.name}'s tool {listed['name']} is left out: {reason}.", "warning"
                    )
                )
        return list(tools.values())


def _machine(worker: Worker) -> str:
    return f"(Machine: {str(worker.mesh['machine'])[:400]}.)" if worker.mesh.get("machine") else ""


def _as_tool(remote: RemoteTool, orders: Orders) -> Tool:
    run = functools.partial(_call, remote, orders)
    return Tool(remote.name, remote.description, remote.adapted.schema, run, remote.worker)


async def _call(remote: RemoteTool, orders: Orders, call: Call, arguments: Json) -> Result:
    return await orders.call_worker(
        remote.worker, remote.original_name, call, remote.adapted.restore(arguments)
    )


def _deferred_if_many(tools: list[Tool]) -> list[Tool]:
    if len(tools) <= MOST_LOADED_TOOLS:
        return tools
    delegates = {t.name: t for t in tools if t.name.endswith(f"__{protocol.DELEGATE}")}
    size = sum(len(t.description) + len(json.dumps(t.schema)) for t in delegates.values())
    loaded = delegates if size <= LOADED_DELEGATE_BYTES else {}
    return [tool if tool.name in loaded else replace(tool, deferred=True) for tool in tools]
