"""The environment that tests and benchmarks run in: no real key, no real home."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache"  # Third-party servers and models that the tests install.
DUMMY_KEY = "sk-dummy-key-for-tests"
CLEARED = ("ANTHROPIC_", "CLAUDE_", "RESEARCHMESH_", "XDG_", "DISPLAY", "WAYLAND_", "NO_COLOR")


def isolated_environment(home, api_url="http://127.0.0.1:1"):
    Path(home).mkdir(parents=True, exist_ok=True)
    kept = {name: value for name, value in os.environ.items() if not name.startswith(CLEARED)}
    return kept | {"HOME": str(home), "ANTHROPIC_API_KEY": DUMMY_KEY, "ANTHROPIC_BASE_URL": api_url}
