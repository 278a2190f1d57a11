"""Installed outside the checkout, both programs work together."""

import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

from tests.scripted_api import Reply, call
from tests.support.driver import obedient
from tests.support.environment import ROOT, isolated_environment
from tests.support.programs import write_config
from tests.support.waiting import need

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=100, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of the tree as it is now, so that building leaves nothing in the checkout."""
    ignored = shutil.ignore_patterns(".*", "__pycache__", "build", "dist", "*.egg-info")
    return shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)


def wheel(source):
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", source.parent, source)
    (built,) = source.parent.glob("*.whl")
    with zipfile.ZipFile(built) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    packaged = [*source.glob("core/**/*.*"), *source.glob("worker/**/*.*")]
    assert shipped == {"main.py", "mcp_client.py", *(str(p.relative_to(source)) for p in packaged)}
    return built


def git_url(source):
    need("git")
    git = ["git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@test.example"]
    for command in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run(*git, *command)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_router_fans_out_to_installed_workers(package, source, api, home, tmp_path):
    prefix = tmp_path / "venv"
    venv.create(prefix, symlinks=True)
    (packages,) = prefix.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    run(*PIP, "--python", prefix / "bin/python", "install", *OFFLINE, package(source))
    shutil.rmtree(source)

    # Each waits for the other, so they can finish only if they run at the same time.
    meet = "$ touch {}; until [ -e {} ]; do sleep 0.05; done\nsay {} is done"
    orders = [
        call(f"{me}__delegate", {"task": meet.format(me, other, me)})
        for me, other in (("one", "two"), ("two", "one"))
    ]

    def respond(request):
        if "one__delegate" not in request.tool_names:
            return obedient(request)
        return ", ".join(request.result_texts) or Reply(*orders)

    api.respond = respond
    passed = {name: f"${name}" for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")}
    servers = [
        {"name": n, "command": ["researchmesh-worker"], "env": passed} for n in ("one", "two")
    ]
    (folder := home / ".config/researchmesh-router").mkdir(parents=True)
    write_config(folder / "config.toml", servers)
    env = isolated_environment(home, api.url) | {"PATH": f"{prefix}/bin:/usr/bin:/bin"}
    env.pop("PYTHONPATH", None)
    answer = run("researchmesh-router", "-p", "Use both.", env=env, cwd=home)
    assert answer == "one is done, two is done\n"
