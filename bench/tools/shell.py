import subprocess
from functools import partial

from bench.measure import extra_memory, median_ms, row
from core.local.interactive import interactive_run
from core.local.shell import bash

FLOOD = "yes 'a line of build output' | head -c 1000000000"
PROMPT = "read -p 'Go on? ' answer"


def bare_bash(command):
    subprocess.run(["bash", "-c", command], stdout=subprocess.DEVNULL, check=True)


def bare_pexpect(command):
    import pexpect

    with pexpect.spawn("bash", ["-c", command], maxread=65536, searchwindowsize=100) as child:
        child.ptyproc.delayafterclose = 0
        child.expect_exact("Go on? ")
        child.sendline("y")
        child.expect(pexpect.EOF)


async def measure(call):
    true = partial(bash.run, call, {"command": "true"})
    row("bash `true`, cold", await median_ms(true, 1), "ms")
    bare = await median_ms(partial(bare_bash, "true"), 50)
    row("bash `true`, warm", await median_ms(true, 50), "ms", f"subprocess: {bare:.2f} ms")
    with extra_memory() as peak:
        took = await median_ms(partial(bash.run, call, {"command": FLOOD}), 1)
    bare = await median_ms(partial(bare_bash, f"{FLOOD} | cat"), 1)
    row("bash, 1 GB of output", took, "ms", f"piped to cat: {bare:,.0f} ms")
    row("bash, 1 GB of output: extra memory", peak["mb"], "MB", "target: under 100 MB")

    def dialogue(command):
        steps = [{"expect": "Go on? ", "send": "y"}]
        return interactive_run.run(call, {"command": command, "steps": steps})

    row("interactive_run, one prompt, cold", await median_ms(partial(dialogue, PROMPT), 1), "ms")
    for name, command in (("one prompt", PROMPT), ("1 MB first", f"seq 160000; {PROMPT}")):
        took = await median_ms(partial(dialogue, command))
        bare = await median_ms(partial(bare_pexpect, command))
        row(f"interactive_run, {name}, warm", took, "ms", f"pexpect: {bare:.0f} ms")
