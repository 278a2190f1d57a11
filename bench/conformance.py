"""Runs the MCP conformance suite's client scenarios through the router's own connections.

python -m bench.conformance [SCENARIO ...]

Needs npm, and Node 22 or later on PATH.
"""

import asyncio
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from tests.support.environment import CACHE, ROOT, isolated_environment

VERSION = "0.1.16"
FOLDER = CACHE / f"conformance-{VERSION}"
SCRIPT = FOLDER / "node_modules" / ".bin" / "conformance"
SUITE = ["node", "--require", ROOT / "tests" / "servers" / "loopback_only.cjs", SCRIPT]


async def act_as_user(url):
    """Connect and call each tool. Log in when told to, and accept each form's defaults."""
    import httpx2
    from mcp.client import oauth

    from core.config.settings import OAuthClient, Server
    from core.fleet.roster import Roster
    from core.secrets import Secrets
    from mcp_client import LinkError, ServerError

    async def press_enter(question, choices):
        return ""

    async def visit(page, local_url):
        async with httpx2.AsyncClient() as browser:
            target = (await browser.get(page)).headers["location"]
        # The SDK stops waiting as soon as the callback arrives, so it is not awaited here.
        visits.append(asyncio.create_task(asyncio.to_thread(httpx2.get, target)))

    async def logging_in(step):
        try:
            return await step()
        except (LinkError, ServerError) as error:
            if "/login" not in str(error):
                raise
        await worker.sign_in(visit)
        return await step()

    async def call(name):
        arguments = {"a": 2, "b": 3} if name == "add_numbers" else {}
        return await (await worker.connected()).call(name, arguments)

    async def list_tools():
        await (await worker.connected()).list_tools()

    visits, client = [], None
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    if "client_secret" in given:
        # The suite hands over credentials, but not the issuer that a user would be told.
        found = await oauth.BrowserAuth("bench").for_server(url).discover()
        os.environ["CLIENT_SECRET"] = given["client_secret"]
        issuer = found.authorization_server.issuer
        grant = "client_credentials" if "client-credentials" in given["name"] else "browser"
        client = OAuthClient(issuer, given["client_id"], "CLIENT_SECRET", grant=grant)
    roster = Roster(lambda event: None, press_enter, Secrets())
    roster.apply([Server(name="suite", url=url, oauth=client)])
    worker = roster.named("suite")
    try:
        await logging_in(list_tools)
        for tool in worker.tools:
            await logging_in(lambda name=tool["name"]: call(name))
    finally:
        await roster.aclose()


def passes(scenario):
    command = shlex.join([sys.executable, "-m", "bench.conformance", "--client"])
    with tempfile.TemporaryDirectory() as home:
        run = subprocess.run(
            [*SUITE, "client", "--command", command, "--scenario", scenario],
            env=isolated_environment(home),
            cwd=ROOT,
            capture_output=True,
            text=True,
        )
    print(f"{'FAIL' if run.returncode else 'pass'}  {scenario}", flush=True)
    for line in (run.stdout + run.stderr).splitlines() if run.returncode else ():
        if re.search(r"FAILURE|WARNING|^[\w.]+Error: ", line):
            print(f"      {line[:240]}", flush=True)
    return run.returncode == 0


def main(scenarios):
    if not SCRIPT.exists():
        package = f"@modelcontextprotocol/conformance@{VERSION}"
        subprocess.run(
            ["npm", "install", "--prefix", FOLDER, "--ignore-scripts", package], check=True
        )
    if not scenarios:
        listing = subprocess.check_output([*SUITE, "list", "--client"], text=True)
        scenarios = re.findall(r"(?m)^  - (\S+)", listing)
    with ThreadPoolExecutor(2) as pool:
        print(f"{sum(pool.map(passes, scenarios))} of {len(scenarios)} pass")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--client"]:
        asyncio.run(act_as_user(sys.argv[2]))
    else:
        main(sys.argv[1:])
