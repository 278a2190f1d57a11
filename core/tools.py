"""Namespacing and fan-out: one list of tools for many machines, which run at the same time."""

import asyncio
import hashlib
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from core import events
from core.config import closest, legal_name
from core.conversation import NEVER_STARTED, Conversation
from core.results import for_the_model
from core.store.database import StoreError
from core.toolspec import LOCAL, Call, Json, Result, Tool, ToolError, summarize

LONGEST_NAME = 64
COPY = "fleet_copy"  # It uses this machine's files, so it keeps its place among local calls.
AFTER_COMPUTER_FAILURE = "Not executed: an earlier computer action in this turn failed."


def namespaced(worker: str, tool: str) -> str:
    """`worker__tool`, legal and unique whatever else is connected, and the same on every run."""
    name = f"{worker}__{tool}"
    # With "__" in a worker's name, two workers could spell the same prefixed name.
    if name == legal_name(name) and len(name) <= LONGEST_NAME and "__" not in f"{worker}_":
        return name
    digest = hashlib.sha256(ascii([worker, tool]).encode()).hexdigest()[:8]
    return f"{legal_name(f'{worker[:32]}__{tool}')[: LONGEST_NAME - 9]}_{digest}"


class Toolset:
    """What the model is offered, which is also all that may run."""

    def __init__(
        self, tools: Iterable[Tool], explain: Callable[[str], str | None] = lambda name: None
    ) -> None:
        self.tools = tuple(tools)
        self._by_name: Mapping[str, Tool] = {tool.name: tool for tool in self.tools}
        self._explain = explain

    def find(self, name: str) -> Tool:
        """The tool, or one that only says why there is none."""
        if (tool := self._by_name.get(name)) and tool.run:
            return tool

        async def refuse(call: Call, arguments: Json) -> Result:
            match = closest(name, self._by_name)
            hint = f" Did you mean {match}?" if match and match != name else ""
            reason = self._explain(name) or f"There is no tool named {name}.{hint}"
            return Result(f"Not run. {reason}", outcome="never_sent")

        return Tool(name, run=refuse)


@dataclass(eq=False)
class Place:
    """A call's place in its machine's queue."""

    machine: str
    background: bool
    on_admitted: Callable[[], None]
    admitted: bool = False


class Queues:
    """One queue a machine, and a limit on how many machines are busy in the foreground."""

    def __init__(self, limit: Callable[[], int]) -> None:
        self._limit = limit
        self._places: list[Place] = []

    def join(self, place: Place) -> None:
        self._places.append(place)
        self._admit()

    def leave(self, place: Place) -> None:
        if place in self._places:
            self._places.remove(place)
            self._admit()

    def give_up_slot(self, place: Place) -> None:
        place.background = True
        self._admit()

    def head(self, machine: str) -> Place | None:
        return next((place for place in self._places if place.machine == machine), None)

    def _admit(self) -> None:
        free = self._limit() - sum(p.admitted and not p.background for p in self._places)
        seen = set()
        for place in self._places:
            if place.machine not in seen and not place.admitted and (place.background or free > 0):
                free -= not place.background
                place.admitted = True
                place.on_admitted()
            seen.add(place.machine)


class Batch:
    """The calls of one reply. Workers' calls wait in Queues; local ones run here, in order."""

    def __init__(
        self, toolset: Toolset, conversation: Conversation, template: Call, emit: events.Emit
    ) -> None:
        self.started: dict[str, asyncio.Task[None]] = {}
        self._toolset = toolset
        self._conversation = conversation
        self._template = template
        self._emit = emit
        self._last_local: list[asyncio.Task[None]] = []
        self._copies: list[asyncio.Task[None]] = []
        self._computer_failed = False

    def start_early(self, block: Json) -> None:
        """Local calls cannot be called back, so only workers' start before the stop reason."""
        if (tool := self._tool(block)).machine != LOCAL and tool.name != COPY:
            self._start(block, malformed=False)

    def start_rest(self, blocks: Sequence[Json], malformed: set[str]) -> None:
        for block in blocks:
            if block["id"] not in self.started:
                self._start(block, block["id"] in malformed)

    async def wait(self) -> None:
        if self.started:
            await asyncio.wait(self.started.values())
        for error in [task.exception() for task in self.started.values() if not task.cancelled()]:
            if error:
                raise error

    async def cancel(self) -> None:
        # Last first, so that no call starts in the place of the one ahead of it.
        for task in reversed(self.started.values()):
            task.cancel()
        await self.wait()

    def _tool(self, block: Json) -> Tool:
        return self._toolset.find(block.get("toolset_name") or block["name"])

    def _start(self, block: Json, malformed: bool) -> None:
        tool = self._tool(block)
        is_local, is_copy = tool.machine == LOCAL, tool.name == COPY
        ahead = self._last_local + self._copies if is_local else self._last_local if is_copy else []
        task = asyncio.create_task(self._run(tool, block, malformed, ahead))
        self.started[block["id"]] = task
        if is_local:
            self._last_local, self._copies = [task], []
        elif is_copy:
            self._copies.append(task)

    async def _run(
        self, tool: Tool, block: Json, malformed: bool, ahead: list[asyncio.Task[None]]
    ) -> None:
        for task in ahead:
            await asyncio.shield(task)  # If that one could not be saved, this one never starts.
        id, arguments = block["id"], block["input"]
        if block.get("toolset_name"):
            arguments = {"action": block["name"], **arguments}
        call = replace(self._template, id=id, when_saved=[])
        call.progress = lambda text: self._emit(events.CallProgress(id, text))
        self._conversation.start_call(block)
        label = tool.name.removeprefix(f"{tool.machine}__")
        about = call.host.secrets.clean(summarize(arguments))
        self._emit(events.CallStarted(id, tool.machine, label, about))
        if malformed:
            result = replace(NEVER_STARTED, text="Not run: the input was not a valid JSON object.")
        elif tool.name == "computer" and self._computer_failed:
            result = replace(NEVER_STARTED, text=AFTER_COMPUTER_FAILURE)
        else:
            result = await run_tool(tool, call, arguments)
        self._computer_failed |= tool.name == "computer" and result.is_error
        result, pictures = await for_the_model(result, call)
        try:
            self._conversation.finish_call(id, result, pictures, call.when_saved)
        finally:
            self._emit(events.CallFinished(id, result.outcome, result.text))


async def run_tool(tool: Tool, call: Call, arguments: Json) -> Result:
    """However the call ends, cancellation included, that becomes its result."""
    assert tool.run
    try:
        return await tool.run(call, arguments)
    except asyncio.CancelledError:
        output = f" Output so far:\n{call.output_so_far}" if call.output_so_far else ""
        return Result(
            f"Cancelled part-way; it may have had some effect.{output}", outcome="cancelled"
        )
    except (ToolError, StoreError) as error:
        return Result(str(error), outcome="failed")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return Result(f"{place}{error.strerror or error}", outcome="failed")
    except Exception as error:
        logging.getLogger(__name__).exception("%s raised", tool.name)
        return Result(f"{tool.name} failed: {type(error).__name__}: {error}", outcome="failed")
