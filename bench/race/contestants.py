"""How each program is installed, configured and started. The peers are private copies."""

import json
import os
import shutil
import subprocess
import sys

from bench.rig.console import Console
from bench.rig.stage import bare_environment
from core import VERSION
from tests.scripted_api import call
from tests.support.environment import CACHE, DUMMY_KEY

MODEL = "claude-sonnet-5-5"


class Contestant:
    prompt = "❯"
    headless_flag = "-p"
    shell_tool = "bash"
    tool_prefix = ""

    def __init__(self, stage):
        self.stage = stage
        # One home for the whole run, so that what a program caches there counts in its favour.
        self.home = stage.folder / self.name
        self.env = bare_environment(self.home, stage.model)
        self.cwd = self.home / "project"
        self.cwd.mkdir()

    @classmethod
    def install(cls):
        pass

    def command(self, servers):
        """Write its configuration, and return the command that starts it."""
        raise NotImplementedError

    def console(self, servers=(), **settings):
        return Console(self.command(servers, **settings), self.env, self.cwd, self.prompt)

    def delegate(self, worker, task, seconds=0):
        return call(f"{self.tool_prefix}{worker['name']}__delegate", {"task": task}, seconds)

    def delegate_to_all(self, workers, task, seconds):
        """The fewest calls that give every worker the task."""
        return [self.delegate(worker, task, seconds) for worker in workers]


class Router(Contestant):
    name, title, version = "router", "Router", VERSION
    prompt = ">"

    def command(self, servers, **settings):
        return self.stage.router(servers, self.home, router=settings).argv

    def delegate_to_all(self, workers, task, seconds):
        return [call("fleet_send", {"targets": ["all"], "task": task}, seconds)]


class Peer(Contestant):
    @classmethod
    def folder(cls):
        return CACHE / "peers" / f"{cls.name}-{cls.version}"

    @classmethod
    def install(cls):
        marker = cls.folder() / "installed"
        if not marker.exists():
            print(f"Installing {cls.title} {cls.version} in {cls.folder()}", file=sys.stderr)
            cls.folder().mkdir(parents=True, exist_ok=True)
            for command in cls.installation():
                subprocess.run(command, check=True, stdout=sys.stderr)
            marker.touch()


class ClaudeCode(Peer):
    name, title, version = "claude-code", "Claude Code", "2.1.358"
    shell_tool = "Bash"
    tool_prefix = "mcp__"

    def __init__(self, stage):
        super().__init__(stage)
        self.env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}

    @classmethod
    def installation(cls):
        if not shutil.which("npm"):
            sys.exit("Claude Code is installed with npm, which is not on PATH.")
        quietly = ["--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts"]
        package = f"@anthropic-ai/claude-code@{cls.version}"
        return [["npm", "install", "--prefix", cls.folder(), *quietly, package]]

    def command(self, servers):
        path = self.home / ".claude.json"
        state = json.loads(path.read_text()) if path.exists() else {}
        state |= {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [DUMMY_KEY[-20:]], "rejected": []},
            "projects": {str(self.cwd): {"hasTrustDialogAccepted": True}},
            "mcpServers": {s["name"]: {"type": "http", "url": s["url"]} for s in servers},
        }
        path.write_text(json.dumps(state))
        # The native program, from the package for this platform that npm chose.
        program = next(self.folder().glob("node_modules/@anthropic-ai/claude-code-*/claude"))
        allowed = ",".join(["Bash", *(f"mcp__{server['name']}" for server in servers)])
        return [program, "--allowedTools", allowed, "--permission-mode", "manual", "--model", MODEL]


class FastAgent(Peer):
    name, title, version = "fast-agent", "fast-agent", "0.10.48"
    headless_flag = "--message"

    @classmethod
    def installation(cls):
        python = os.environ.get("BENCH_PYTHON313") or shutil.which("python3.13")
        if not python or subprocess.run([python, "-V"], capture_output=True).returncode:
            sys.exit(
                "fast-agent needs Python 3.13: put python3.13 on PATH, or set BENCH_PYTHON313."
            )
        pip = [cls.folder() / "bin/python", "-m", "pip"]
        return [
            [python, "-m", "venv", "--clear", cls.folder()],
            [*pip, "install", "--quiet", f"fast-agent-mcp=={cls.version}"],
        ]

    def command(self, servers):
        path = self.home / "fast-agent.yaml"
        entries = {s["name"]: {"transport": "http", "url": s["url"]} for s in servers}
        path.write_text(json.dumps({"mcp": {"servers": entries}}))
        return [
            *(self.folder() / "bin/fast-agent", "--no-update-check", "go", "--shell"),
            *("--config-path", path, "--model", f"anthropic.{MODEL}"),
            *(("--servers", ",".join(entries)) if entries else ()),
        ]


CONTESTANTS = {kind.name: kind for kind in (Router, ClaudeCode, FastAgent)}
