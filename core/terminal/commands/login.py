"""/login: OAuth for a worker that asks for it."""

import subprocess
import sys
import threading
from typing import TYPE_CHECKING

from core import events
from core.config import ConfigError
from core.terminal.commands.base import command
from core.toolspec import ToolError, UsageError

if TYPE_CHECKING:
    from core.terminal.session import Session


@command("/login WORKER")
async def login(session: "Session", name: str) -> None:
    """Sign in to a worker that uses OAuth"""
    worker = session.router.fleet.roster.named(name)
    if not worker.server.url:
        raise UsageError(f"{name} has no url, so there is nothing to log in to.")
    if worker.server.sends_own_token:
        raise UsageError(f"{name} has token_env or an Authorization header. Remove it to log in.")
    if worker.login.is_automatic:
        raise UsageError(f"{name} logs in by itself, with its client credentials.")

    from mcp.client.oauth import OAuthError, PreRegistrationRequiredError

    from mcp_client import LinkError

    async def show(url: str, local_url: str) -> None:
        session.emit(
            events.Notice(
                f"To log in to {name}, open:\n{url}\nIn a browser on another machine the last "
                "page fails to load: fetch its address on this machine, with curl."
            )
        )
        _open_browser(local_url, session.router.host.secrets.child_environment())

    try:
        await worker.sign_in(show)
    except PreRegistrationRequiredError:
        raise ToolError(
            f"{name} takes only clients registered by hand. Register one, and add to its entry: "
            'oauth = { issuer = "...", client_id = "..." }'
        ) from None
    except (OAuthError, ConfigError, LinkError) as error:
        raise ToolError(f"Could not log in to {name}: {error}") from None
    session.emit(events.Output(f"Logged in to {name}."))


def _open_browser(url: str, env: dict[str, str]) -> None:
    """In a process of its own, so that the browser gets neither the terminal nor the secrets."""
    if any(env.get(name) for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")):
        opener = subprocess.Popen(
            [sys.executable, "-I", "-m", "webbrowser", url],
            env=env | {"TERM": ""},  # With TERM set, a text browser would be tried too.
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        threading.Thread(target=opener.wait, daemon=True).start()


COMMANDS = [login]
