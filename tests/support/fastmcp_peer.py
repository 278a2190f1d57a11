"""An independent implementation of the Tasks extension: `python -m tests.support.fastmcp_peer`."""

import sys

from tests.support.environment import CACHE
from tests.support.third_party import SERVERS, _install, _need_installed

VERSION = "4.2"
FOLDER = CACHE / f"fastmcp-{VERSION}"
PYTHON = FOLDER / "bin" / "python"


def fastmcp_command(script, *arguments):
    _need_installed(FOLDER)
    return [str(part) for part in (PYTHON, SERVERS / script, *arguments)]


def main():
    pip = [sys.executable, "-m", "pip", "--python", PYTHON, "--disable-pip-version-check"]
    _install(
        FOLDER,
        [sys.executable, "-m", "venv", "--clear", "--without-pip", FOLDER],
        [*pip, "install", "--quiet", "--no-compile", f"fastmcp[tasks]=={VERSION}.*"],
    )


if __name__ == "__main__":
    main()
