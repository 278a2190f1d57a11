"""Serves MCP over streamable HTTP, behind a bearer token and checks of Host and Origin."""

import argparse
import contextlib
import fnmatch
import hmac
import ipaddress
import os
import socket
import ssl
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from worker.streams import LARGEST_REQUEST


class Gate:
    def __init__(self, app: ASGIApp, path: str, token: str, names: set[str]) -> None:
        self._app = app
        self._path = path.strip("/")
        self._token = os.fsencode(token)
        self._names = {name.lower() for name in names}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._refusal(scope) or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if not self._is_ours(host):
            return JSONResponse({"error": "unknown Host; see --allowed-host"}, 421)
        if origin is not None and origin.lower() != f"{scope['scheme']}://{host}".lower():
            return JSONResponse({"error": "requests from other origins are refused"}, 403)
        if (
            not hmac.compare_digest(token.strip().encode("latin-1"), self._token)
            or scheme.lower() != "bearer"
        ):
            return JSONResponse(
                {"error": "unauthorized"}, 401, {"WWW-Authenticate": 'Bearer realm="researchmesh"'}
            )
        if scope["path"].strip("/") != self._path:
            return JSONResponse({"error": f"not found; the endpoint is /{self._path}"}, 404)
        return None

    def _is_ours(self, host: str) -> bool:
        """DNS rebinding needs a name, so any numeric address will do."""
        name = ""
        with contextlib.suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
            return bool(ipaddress.ip_address(name).version)
        return any(fnmatch.fnmatchcase(name, pattern) for pattern in self._names)


class Unsignalled(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The worker handles signals itself, so that it can record what was interrupted."""
        yield


async def serve_http(server: Server[Any], options: argparse.Namespace) -> None:
    sessions = StreamableHTTPSessionManager(server, max_request_body_size=LARGEST_REQUEST)
    gate = Gate(
        sessions.handle_request,
        options.path,
        os.environ[options.token_env].strip(),
        _names(options),
    )
    config = uvicorn.Config(
        gate,
        ssl_certfile=options.ssl_certfile,
        ssl_keyfile=options.ssl_keyfile,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=30,
    )
    try:
        config.load()
    except ssl.SSLError as error:
        raise OSError(f"--ssl-certfile and --ssl-keyfile are not a PEM pair: {error}") from None
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    listener = socket.create_server((options.host, options.port), family=family, backlog=512)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    host = f"[{options.host}]" if family == socket.AF_INET6 else options.host
    url = f"{'https' if config.is_ssl else 'http'}://{host}:{listener.getsockname()[1]}/{options.path.strip('/')}"
    print(f"researchmesh-worker: serving {url}", file=sys.stderr, flush=True)
    web = Unsignalled(config)
    async with sessions.run():
        await web.serve([listener])


def _names(options: argparse.Namespace) -> set[str]:
    machine = socket.gethostname()
    names = {"localhost", machine, f"{machine}.local", options.host, *options.allowed_host}
    if options.ssl_certfile:
        from cryptography import x509

        try:
            certificate = x509.load_pem_x509_certificate(Path(options.ssl_certfile).read_bytes())
        except ValueError:
            raise OSError(f"{options.ssl_certfile} is not a PEM certificate") from None
        with contextlib.suppress(x509.ExtensionNotFound):
            listed = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
            names.update(listed.value.get_values_for_type(x509.DNSName))
    return names
