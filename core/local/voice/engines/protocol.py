"""An engine's side of the pipe: one JSON object a line, in each direction.

A request is {action, arguments}. It gets any number of {progress}, then {result} or {error}.
The action `stop` gets no answer of its own: it hurries the running request to its end.
"""

import json
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, TextIO

from core.toolspec import Json, ToolError

BEAT_SECONDS = 0.2


class Job:
    """One request."""

    def __init__(self, request: Json, replies: TextIO) -> None:
        self.request = request
        self.stopped = threading.Event()
        self._replies = replies
        self._last_sent = 0.0

    def send(self, **message: Any) -> None:
        print(json.dumps(message), file=self._replies, flush=True)
        self._last_sent = time.monotonic()

    def beat(self) -> None:
        """Show that the work is moving."""
        if time.monotonic() - self._last_sent > BEAT_SECONDS:
            self.send(progress="")


def serve(*actions: Callable[..., Any]) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library prints stays out of the replies.
    jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(jobs, replies), daemon=True).start()
    by_name = {action.__name__: action for action in actions}
    while True:
        job = jobs.get()
        try:
            job.send(result=by_name[job.request["action"]](job, **job.request["arguments"]))
        except ToolError as error:
            job.send(error=str(error))
        except Exception as error:
            job.send(error=f"{type(error).__name__}: {error}")


def _read_requests(jobs: queue.SimpleQueue[Job], replies: TextIO) -> None:
    job = None
    try:
        for request in map(json.loads, sys.stdin):
            if request["action"] != "stop":
                job = Job(request, replies)
                jobs.put(job)
            elif job:
                job.stopped.set()
    finally:
        os._exit(0)  # The router has gone, perhaps killed: let go of the microphone at once.
