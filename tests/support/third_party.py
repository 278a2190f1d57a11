"""MCP servers that need their own installation: `python -m tests.support.third_party`."""

import shutil
import subprocess
import sys

from tests.support.environment import CACHE, ROOT

SERVERS = ROOT / "tests" / "servers"
LEGACY_MCP = "1.26.0"
EVERYTHING = "@modelcontextprotocol/server-everything"
EVERYTHING_VERSION = "2026.8.31"
LEGACY_FOLDER = CACHE / f"mcp-{LEGACY_MCP}"
LEGACY_PYTHON = LEGACY_FOLDER / "bin" / "python"
EVERYTHING_FOLDER = CACHE / f"server-everything-{EVERYTHING_VERSION}"
MARKER = "installed"  # Written last, so that an interrupted installation is done again.


def legacy_command(*flags):
    _need_installed(LEGACY_FOLDER)
    return [str(part) for part in (LEGACY_PYTHON, SERVERS / "legacy.py", *flags)]


def everything_command(transport="stdio", port=None):
    """Its environment is emptied, because one of its tools returns it."""
    _need_installed(EVERYTHING_FOLDER, "node")
    script = EVERYTHING_FOLDER / "node_modules" / EVERYTHING / "dist" / "index.js"
    variables = [f"PORT={port}"] if port else []
    node = [shutil.which("node"), "--require", str(SERVERS / "loopback_only.cjs")]
    mode = "streamableHttp" if transport == "http" else transport
    return ["env", "-i", *variables, *node, str(script), mode]


def _need_installed(folder, *programs):
    import pytest

    from tests.support.waiting import need

    need(*programs)
    if not (folder / MARKER).exists():
        pytest.skip(f"{folder.name} is not installed: run python -m tests.support.third_party")


def _install(folder, *commands):
    if (folder / MARKER).exists():
        return
    print(f"Installing {folder.name}", flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    for command in commands:
        subprocess.run(command, check=True)
    (folder / MARKER).touch()


def main():
    _install(
        LEGACY_FOLDER,
        [sys.executable, "-m", "venv", "--clear", LEGACY_FOLDER],
        [LEGACY_PYTHON, "-m", "pip", "install", "--quiet", f"mcp=={LEGACY_MCP}"],
    )
    if not shutil.which("npm"):
        print("npm is not installed, so the tests that use server-everything will be skipped.")
        return
    quietly = ["--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts"]
    package = f"{EVERYTHING}@{EVERYTHING_VERSION}"
    _install(
        EVERYTHING_FOLDER, ["npm", "install", "--prefix", EVERYTHING_FOLDER, *quietly, package]
    )


if __name__ == "__main__":
    main()
