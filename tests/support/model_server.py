"""A stand-in on loopback for an embedding and vision server. Import the `model_server` fixture."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

VISION_ANSWER = "A red square."


@dataclass
class Request:
    path: str
    headers: dict
    json: dict | None


def completion(content, finish_reason="stop"):
    return {"choices": [{"message": {"content": content}, "finish_reason": finish_reason}]}


def vowel_counts(text):
    return [float(text.count(vowel)) for vowel in "aeiou"]


def ordinary_reply(request):
    if "messages" in request.json:
        return completion(VISION_ANSWER)
    text = request.json.get("input") or request.json["text"]
    texts = [text] if isinstance(text, str) else text
    return {"data": [{"index": i, "embedding": vowel_counts(t)} for i, t in enumerate(texts)]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.path, dict(self.headers), json.loads(body) if body else None)
        self.server.requests.append(request)
        script = self.server.routes.get(self.path)
        if callable(script):
            script(self)
        else:
            self.answer(ordinary_reply(request) if script is None else script)

    do_GET = do_POST

    def answer(self, reply, status=200, **headers):
        body = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class ModelServer(ThreadingHTTPServer):
    """`routes[path]` scripts a reply: JSON, bytes, or a function of the handler."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.routes = [], {}
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def config(self, lines=""):
        """Both sections of config.toml, each with `lines` added."""
        return (
            f'[embeddings]\nurl = "{self.url}/embeddings"\n{lines}\n'
            f'[vision]\nurl = "{self.url}/chat"\n{lines}\n'
        )

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def server_close(self):
        self.shutdown()
        super().server_close()


@pytest.fixture
def model_server():
    with ModelServer() as server:
        yield server
