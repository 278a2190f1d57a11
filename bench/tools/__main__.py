"""python -m bench.tools [FAMILY...]: each family runs in a new process, so that cold is cold."""

import asyncio
import importlib
import os
import pkgutil
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.measure import heading
from core.config import ConfigFile
from core.toolspec import Call, Host
from tests.support.environment import isolated_environment


async def measure_family(name, folder):
    environment = isolated_environment(folder / "home")
    os.environ.clear()
    os.environ.update(environment)
    host = Host(ConfigFile(folder / "config.toml"))
    heading(name)
    try:
        family = importlib.import_module(f"bench.tools.{name}")
        await family.measure(Call(host, cwd=folder, output_dir=folder / "outputs"))
    finally:
        await host.aclose()


def main():
    found = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    names = sys.argv[1:] or [name for name in found if not name.startswith("_")]
    if len(names) == 1:
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(measure_family(names[0], Path(folder)))
        return
    for name in names:
        subprocess.run([sys.executable, "-m", "bench.tools", name], check=True)


main()
