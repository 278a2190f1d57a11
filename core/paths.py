"""Where the programs keep their files. Every folder is private to the user."""

from pathlib import Path

import platformdirs

ROUTER = "researchmesh-router"
WORKER = "researchmesh-worker"


def private_dir(path: Path) -> Path:
    """Create `path` and its missing parents so that only the user can enter them."""
    if not path.is_dir():
        private_dir(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def state_dir(program: str) -> Path:
    return private_dir(platformdirs.user_state_path(program))


def data_dir(program: str) -> Path:
    return private_dir(platformdirs.user_data_path(program))


def config_dir(program: str) -> Path:
    return platformdirs.user_config_path(program)
