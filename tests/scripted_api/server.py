"""The HTTP side."""

import contextlib
import json
import select
import socket
import socketserver
import threading
import time
import traceback
from collections import deque
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from urllib.parse import urlsplit

from tests.support.environment import DUMMY_KEY

from .cache import count_tokens
from .errors import HttpError, invalid
from .models import MODELS, describe_model
from .replies import Gate, Reply, new_id, summary
from .request import Request
from .stream import Fault, Pause, build_message, steps
from .validator import Validator

MAX_BODY = 32_000_000
POLL_SECONDS = 0.01
OVERLOADED = HttpError(529, "overloaded_error", "Overloaded")
UNCHECKED_HISTORY = SimpleNamespace(binding="")


class ScriptedApi:
    """Answers each request with the next item of its script, or else with `respond(request)`.

    An item is a Reply, a str, an HttpError, or a function from the Request to one of those.
    A compaction request takes nothing from the script: `summarize(request)` answers it, with the
    summary's text, a Reply or an HttpError. Nor does `max_tokens: 0`, which only warms the cache:
    `warm` is its answer.
    """

    def __init__(self, context_window=None, rejected_tool_types=(), strict=True):
        self.context_window = context_window
        self.rejected_tool_types = rejected_tool_types
        self.strict = strict
        self.key = DUMMY_KEY
        self.respond = None
        self.summarize = lambda request: f"A summary of {len(request.messages)} messages."
        self.warm = Reply(stop_reason="max_tokens")
        self.keep_requests = True
        self.requests = []
        self.rejections = []
        self._script = deque()
        self._validator = Validator()
        self._lock = threading.Lock()

    def __enter__(self):
        self._server = _Server(self)
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        threading.Thread(
            target=self._server.serve_forever, args=[POLL_SECONDS], daemon=True
        ).start()
        return self

    def __exit__(self, *_):
        self._server.close()

    def script(self, *replies):
        self._script.extend(replies)

    def _accept(self, request):
        with self._lock:
            if self.strict:
                history = self._validator.accept(
                    request, self.context_window, self.rejected_tool_types
                )
            else:
                history = UNCHECKED_HISTORY
                request.usage = {"input_tokens": count_tokens(request.raw)}
            if not self.keep_requests:
                self.requests.clear()
            self.requests.append(request)
        return history

    def _reply_to(self, request, history):
        if request.body.get("max_tokens") == 0:
            return self.warm
        compacting = request.body.get("compaction")
        with self._lock:
            item = self.summarize if compacting else self.respond
            if self._script and not compacting:
                item = self._script.popleft()
        if item is None:
            raise invalid("the script ran out of replies")
        if callable(item):
            try:
                item = item(request)
            except Exception as error:
                raise invalid(f"the script failed:\n{traceback.format_exc()}") from error
        if isinstance(item, str):
            return Reply(summary(item), stop_reason="compaction") if compacting else Reply(item)
        if isinstance(item, Reply) and item.stop_reason == "pause_turn":
            self._validator.paused.add(history.binding)
        return item


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, api):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.api = api
        self.closing = threading.Event()
        self.connections = set()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = 2**16  # Events that are due together leave in one write.

    def handle(self):
        self.server.connections.add(self.connection)
        with contextlib.suppress(ConnectionError):
            super().handle()

    def finish(self):
        self.server.connections.discard(self.connection)
        with contextlib.suppress(ConnectionError):
            super().finish()

    def log_message(self, *_):
        pass

    def do_GET(self):
        length = int(self.headers.get("content-length", 0))
        raw = self.rfile.read(length)
        if len(raw) < length:
            raise ConnectionAbortedError
        try:
            self._route(urlsplit(self.path).path, raw)
        except HttpError as error:
            self.server.api.rejections.append(error.message)
            self._send_json(error.body, error.status)

    do_POST = do_GET

    def _route(self, path, raw):
        api, received_at = self.server.api, time.monotonic()
        bearer = self.headers.get("authorization", "").removeprefix("Bearer ")
        if api.strict and api.key not in (bearer, self.headers.get("x-api-key")):
            raise HttpError(401, "authentication_error", "invalid API key")
        if api.strict and len(raw) > MAX_BODY:
            raise HttpError(413, "request_too_large", "Request exceeds the maximum size")
        match self.command, path.strip("/").split("/"):
            case "POST", ["v1", "messages"]:
                self._answer(Request(_parse(raw), raw, self.headers, received_at))
            case "POST", ["v1", "messages", "count_tokens"]:
                self._send_json({"input_tokens": count_tokens(raw)})
            case "GET", ["v1", "models"]:
                data = [describe_model(name, api.context_window) for name in MODELS]
                ends = {"first_id": data[0]["id"], "last_id": data[-1]["id"]}
                self._send_json({"data": data, "has_more": False, **ends})
            case "GET", ["v1", "models", name]:
                self._send_json(describe_model(name, api.context_window))
            case _:
                raise HttpError(404, "not_found_error", f"Not found: {self.command} {path}")

    def _answer(self, request):
        history = self.server.api._accept(request)
        try:
            reply = self.server.api._reply_to(request, history)
            if isinstance(reply, HttpError):
                self._send_json(reply.body, reply.status, reply.headers)
                return
            message = build_message(reply, request, history)
            self._wait_until(request.received_at + reply.first_delay)
            if request.body.get("stream"):
                self._stream(request, steps(reply, message))
            else:
                seconds = sum(getattr(block, "seconds", 0) for block in reply.blocks)
                self._wait_until(time.monotonic() + seconds)
                self._send_json(message)
        finally:
            # Stamped before the last write, so that a client that has the reply can read it.
            request.finished_at = time.monotonic()

    def _stream(self, request, steps):
        self._send_head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        due = time.monotonic()  # Pauses add to a deadline, so their overshoots do not add up.
        for step in steps:
            match step:
                case Pause(seconds) if seconds:
                    due += seconds
                    self._wait_until(due)
                case Gate(event):
                    self._hold(lambda event=event: event.wait(POLL_SECONDS))
                    due = time.monotonic()
                case Fault("hang"):
                    self._hold(lambda: self.server.closing.wait(POLL_SECONDS))
                    raise ConnectionAbortedError
                case Fault("cut"):
                    self.close_connection = True
                    return
                case Fault(kind):
                    if kind == "overloaded":
                        self._send_event(OVERLOADED.body)
                    break
                case dict():
                    if not request.first_text_at and "text" in step.get("delta", ()):
                        request.first_text_at = time.monotonic()
                        self._send_event(step)
                        self.wfile.flush()
                    else:
                        self._send_event(step)
        self.wfile.write(b"0\r\n\r\n")

    def _wait_until(self, deadline):
        self.wfile.flush()
        if self.server.closing.wait(max(deadline - time.monotonic(), 0)):
            raise ConnectionAbortedError

    def _hold(self, released):
        """Wait for `released()`, unless the client goes or the server closes."""
        self.wfile.flush()
        watcher = select.poll()
        watcher.register(self.connection, select.POLLIN)
        while not released():
            if watcher.poll(0):
                raise ConnectionAbortedError

    def _send_head(self, status, headers):
        self.send_response_only(status)
        for name, value in {"request-id": new_id("req"), **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_json(self, body, status=200, headers=None):
        data = json.dumps(body).encode()
        framing = {"content-type": "application/json", "content-length": len(data)}
        self._send_head(status, framing | (headers or {}))
        self.wfile.write(data)

    def _send_event(self, event):
        data = f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))


def _parse(raw):
    try:
        return json.loads(raw)
    except ValueError as error:
        raise invalid(f"The request body is not valid JSON: {error}") from error
