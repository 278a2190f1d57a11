"""Finds Chromium and starts it with a throwaway profile that calls nobody."""

import contextlib
import importlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from core.local.sidecar import installed
from core.toolspec import Host, ToolError

if TYPE_CHECKING:
    from playwright.async_api import BrowserContext, Playwright

SYSTEM_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
# Chromium refuses port 1 before it connects. Some services have an address but no off switch.
NOWHERE = "http://127.0.0.1:1"
ARGUMENTS = [
    "--disable-quic",
    "--disable-domain-reliability",
    "--no-pings",
    f"--component-updater=url-source={NOWHERE}",
    f"--gaia-url={NOWHERE}",
    f"--gcm-checkin-url={NOWHERE}",
    f"--autofill-server-url={NOWHERE}",
]
PREFERENCES = {
    "alternate_error_pages": {"enabled": False},
    "autofill": {"profile_enabled": False, "credit_card_enabled": False},
    "browser": {"enable_spellchecking": False},
    "credentials_enable_service": False,
    "net": {"network_prediction_options": 2},
    "plugins": {"always_open_pdf_externally": True},  # The viewer shows no text to a script.
    "profile": {"password_manager_leak_detection": False},
    "safebrowsing": {"enabled": False},
    "spellcheck": {"dictionaries": [], "dictionary": ""},
    "translate": {"enabled": False},
}


def find_chromium(bundled: str) -> str:
    for path in filter(None, map(shutil.which, (bundled, *SYSTEM_NAMES))):
        return path
    raise ToolError(
        "Chromium is not installed. Install it with: sudo apt install chromium, or with: "
        f"{sys.executable} -m playwright install --with-deps chromium"
    )


def check(host: Host) -> str:
    backing = installed("playwright")
    ask = (
        "from playwright.sync_api import sync_playwright as s\n"
        "with s() as p: print(p.chromium.executable_path)"
    )
    environment = host.secrets.child_environment()
    answer = subprocess.run(
        [sys.executable, "-P", "-c", ask], env=environment, capture_output=True, text=True
    )
    if answer.returncode:
        raise ToolError("Playwright does not start. Run: pip install --force-reinstall playwright")
    return f"{backing}, {find_chromium(answer.stdout.strip())}"


def hide_secrets_from_driver(host: Host) -> None:
    """Playwright has no option for the environment of its driver, which Chromium inherits."""

    def environment() -> dict[str, str]:
        secret = os.environ.keys() - host.secrets.child_environment().keys()
        return {name: value for name, value in whole().items() if name not in secret}

    with contextlib.suppress(ImportError, AttributeError):
        whole = importlib.import_module("playwright._impl._driver").get_driver_env
        transport: Any = importlib.import_module("playwright._impl.transport")
        transport.get_driver_env = environment


async def launch(playwright: "Playwright", folder: Path, *, sandbox: bool) -> "BrowserContext":
    profile = folder / "profile"
    (profile / "Default").mkdir(parents=True, exist_ok=True)
    (profile / "Default" / "Preferences").write_text(json.dumps(PREFERENCES))
    return await playwright.chromium.launch_persistent_context(
        profile,
        executable_path=find_chromium(playwright.chromium.executable_path),
        args=ARGUMENTS,
        artifacts_dir=folder / "artifacts",
        chromium_sandbox=sandbox,
        handle_sigint=False,  # Ctrl-C cancels a turn, and must not log the user out of sites.
        ignore_default_args=["--disable-prompt-on-repost"],  # Going back must not order twice.
        timeout=30_000,
        viewport={"width": 1280, "height": 800},
    )


def can_sandbox() -> bool:
    return os.geteuid() != 0
