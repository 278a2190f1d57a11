"""The configured workers: applying a new config, and choosing among them."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Sequence

from core import events
from core.config import Server, closest
from core.fleet.worker import Surroundings, Worker, same_connection
from core.secrets import Secrets
from core.store.ledger import Task
from core.toolspec import UsageError
from core.waiting import Signal

# How long a turn waits for a first connection. Starting a program takes longer than a request.
FIRST_WAIT_URL = 4
FIRST_WAIT_PROGRAM = 10
STAGGER = 0.005  # Hundreds of connections begun in the same instant would hold up typing.


class Roster:
    def __init__(self, emit: events.Emit, ask: events.Ask, secrets: Secrets) -> None:
        self.workers: dict[str, Worker] = {}
        self.changed = Signal()
        self.in_use: Callable[[Worker], bool] = lambda worker: False
        self.on_change: Callable[[Worker], None] = lambda worker: None
        self._around = Surroundings(emit, ask, secrets, self._worker_changed, self._longest_pause)
        self._retired: list[Worker] = []
        self._closing: set[asyncio.Task[None]] = set()
        self._waited_for: set[Worker] = set()

    def apply(self, servers: Sequence[Server]) -> None:
        """A worker that is removed or moved keeps its connection until its tasks end."""
        old, self.workers = self.workers, {}
        for position, server in enumerate(servers):
            if server.name in old and same_connection(old[server.name].server, server):
                self.workers[server.name] = old.pop(server.name)
                self.workers[server.name].server = server
            else:
                self.workers[server.name] = Worker(server, self._around, position * STAGGER)
        self._retired += old.values()
        self.close_retired()
        self.changed.notify()

    def close_retired(self) -> None:
        for worker in [worker for worker in self._retired if not self.in_use(worker)]:
            self._retired.remove(worker)
            self._waited_for.discard(worker)
            self._closing.add(closing := asyncio.create_task(worker.aclose()))
            closing.add_done_callback(self._closing.discard)

    async def aclose(self) -> None:
        workers = [*self.workers.values(), *self._retired]
        await asyncio.gather(*self._closing, *(worker.aclose() for worker in workers))

    async def first_connections(self) -> None:
        """Wait briefly, and once only, for workers that have yet to answer or fail."""
        new = [
            w
            for w in self.workers.values()
            if w.state == "connecting" and w not in self._waited_for
        ]
        if not new:
            return
        self._waited_for.update(new)
        await asyncio.gather(*map(_first_connection, new))
        if late := [worker.name for worker in new if worker.state == "connecting"]:
            self._around.emit(events.Notice(f"Going on while {name_some(late)} still connect."))

    def named(self, name: str) -> Worker:
        if name not in self.workers:
            match = closest(name, self.workers)
            hint = (
                f"Did you mean {match}?"
                if match
                else f"Workers: {name_some(self.workers) or 'none'}."
            )
            raise UsageError(f"No worker is named {name}. {hint}")
        return self.workers[name]

    def targets(self, words: Iterable[str], allowed: Collection[str] | None = None) -> list[Worker]:
        """Names, `@tag` and `all`. Each must match, so that a typo runs nothing."""
        chosen: dict[str, Worker] = {}
        for word in ",".join(words).replace(",", " ").split():
            matches = self._matching(word)
            permitted = [w for w in matches if allowed is None or w.name in allowed]
            if not permitted:
                raise UsageError(
                    f"{word} is withheld: this turn is limited to {name_some(allowed or ())}."
                )
            chosen |= {worker.name: worker for worker in permitted}
        if not chosen:
            raise UsageError("Name at least one target: a worker, @tag or all.")
        return list(chosen.values())

    def holder_of(self, task: Task) -> Worker | None:
        """The configured worker that a recorded task went to, though it be renamed or moved."""
        worker = self.workers.get(task.worker)
        if worker and (worker.address == task.address or worker.mesh.get("store") == task.store_id):
            return worker
        # Two workers started by one command are still two workers.
        renamed = (
            w for w in self.workers.values() if w.address == task.address and not w.server.command
        )
        return next(renamed, None)

    def _matching(self, word: str) -> list[Worker]:
        everyone = list(self.workers.values())
        if word == "all" and word not in self.workers and everyone:
            return everyone
        if not word.startswith("@"):
            return [self.named(word)]
        if tagged := [worker for worker in everyone if word[1:] in worker.server.tags]:
            return tagged
        tags = dict.fromkeys(f"@{tag}" for worker in everyone for tag in worker.server.tags)
        match = closest(word, tags)
        hint = f"Did you mean {match}?" if match else f"Tags: {name_some(tags) or 'none'}."
        raise UsageError(f"No worker has the tag {word}. {hint}")

    def _worker_changed(self, worker: Worker) -> None:
        self.changed.notify()
        self.on_change(worker)

    def _longest_pause(self, worker: Worker) -> float:
        # The whole fleet makes about one failing attempt a second, however much of it is down.
        down = sum(other.state == "down" for other in self.workers.values())
        if self.in_use(worker):
            return max(1, down / 10)
        # Repeated logins get an address banned, and starting a program is costly.
        return max(5 if worker.server.url else 60, down)


async def _first_connection(worker: Worker) -> None:
    patience = FIRST_WAIT_URL if worker.server.url else FIRST_WAIT_PROGRAM
    await worker.changed.until(lambda: worker.state != "connecting", patience)


def name_some(names: Iterable[str], most: int = 8) -> str:
    listed = list(names)
    return ", ".join(listed[:most]) + (
        f" and {len(listed) - most} more" if len(listed) > most else ""
    )
