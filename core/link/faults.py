"""What can go wrong with a connection, in words that name the fix."""

import re
import shlex
import ssl
from http import HTTPStatus

import httpx2
import mcp
from mcp.client.oauth import AuthorizationRequiredError, OAuthError

from core.config import ConfigError, Server

SSH_ADVICE = {
    "IDENTIFICATION HAS CHANGED": "its ssh host key has changed. Find out why, then update known_hosts",
    "Host key verification failed": "its ssh host key is unknown. Run `{ssh}` once and accept the key",
    "Permission denied \\(": "ssh did not accept your key. Use ssh-add or ssh-copy-id until `{ssh}` asks for nothing",
    "researchmesh-worker.*(not found|No such file)": "researchmesh-worker is not installed there, or needs remote_command",
}


class LinkError(Exception):
    """No answer came. Unless `sent` is false, the request may still have been carried out."""

    def __init__(self, reason: str, *, sent: bool = True) -> None:
        super().__init__(reason)
        self.sent = sent


class ServerError(Exception):
    """The server answered with an error, or with something that is not MCP."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


def explain(server: Server, error: BaseException, statuses: list[int], log: str) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConfigError | LinkError | ServerError):
        return str(error)
    if isinstance(error, AuthorizationRequiredError):
        lack = "lacks a permission" if error.reason == "insufficient_scope" else "has ended"
        return f"its login {lack}: run /login {server.name}"
    if isinstance(error, OAuthError):
        return f"its login failed: {error}"
    if statuses and statuses[-1] >= 400:
        return http_status(statuses[-1]) + _status_advice(server, statuses[-1])
    if isinstance(error, mcp.RequestTimeoutError):
        return "it stopped answering"
    if not isinstance(error, mcp.ConnectionClosedError | EOFError | httpx2.HTTPError):
        return f"{error}{last_words(log)}"
    if server.url:
        return _network_fault(error)
    for pattern, advice in SSH_ADVICE.items() if server.ssh else ():
        if re.search(pattern, log):
            return advice.format(ssh=shlex.join(["ssh", *server.ssh_arguments]))
    return f"{'ssh' if server.ssh else 'the process'} ended{last_words(log)}"


def last_words(log: str) -> str:
    lines = [line.strip()[-200:] for line in log.splitlines() if line.strip()]
    return f": {' | '.join(lines[-2:])}" if lines else ""


def _status_advice(server: Server, status: int) -> str:
    if status in (401, 403) and server.token_env:
        return f": it refused the token in ${server.token_env}"
    if status in (401, 403) and server.sends_own_token:
        return ": it refused the Authorization header"
    if status == 421:
        return ": start the worker with --allowed-host and the name in this url"
    if status == 401:
        return f": set token_env, or run /login {server.name}"
    return ": check the url's path and transport" if status in (404, 405) else ""


def http_status(status: int) -> str:
    return f"HTTP {status} {HTTPStatus(status).phrase if status in set(HTTPStatus) else ''}".strip()


def _network_fault(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted ({error.verify_message}); see SSL_CERT_FILE"
        if isinstance(error, ConnectionRefusedError):
            return "connection refused"
        if isinstance(error, OSError) and error.strerror:
            return f"the connection failed: {error.strerror}"
    return "the connection was lost"
