"""Whatever follows a command's name, the answer is a result or a clear refusal."""

import os
import random

from core import events
from core.terminal.commands import COMMANDS
from core.terminal.lines import Lines
from tests.scripted_api import Reply
from tests.support.servers import toy_command

LINES_A_COMMAND = int(os.environ.get("FUZZ_LINES", "25"))
# No word here is a program, and each path stays in the test's own folders.
WORDS = [
    *(
        "toy",
        "toy",
        "all",
        "toy,",
        "toy:",
        "toy:x",
        "toy:\0",
        "@",
        "@none",
        ",",
        ":",
        "-",
        "--",
        ".",
    ),
    *("--cwd", "--cwd=", "--with", "--session", "--rounds", "--timeout", "--bg", "--worktree"),
    *("--overwrite", "on", "0", "-1", "9" * 5000, "²", "nan", "inf", "%", "_", "*", "[", "{}"),
    *(
        "'",
        '"',
        '""',
        "\\",
        "~",
        "~no-such-user",
        "\0",
        "\x1b[2J",
        "\udc80",
        "日本語",
        "\n",
        "x" * 300,
    ),
]


async def test_no_command_line_gives_an_internal_error(start, api):
    api.respond = lambda request: Reply("ok")
    router = start({"name": "toy", "command": toy_command()})
    await router.output("/send toy hello")
    chance, faults = random.Random(0), {}
    words = [*WORDS, *[router.tasks[0].id] * 4]
    for name in COMMANDS:
        for _ in range(LINES_A_COMMAND):
            line = " ".join([name, *chance.choices(words, k=chance.randrange(5))])
            router.events.clear()
            await router.enter(line)
            for event in router.events:
                shown = "\n".join(Lines(colour=False, fold=True).of(event, 80))
                assert "\x1b" not in shown, ascii(line)
                if (
                    isinstance(event, events.Notice | events.TurnEnded | events.Output)
                    and "Internal error" in shown
                ):
                    faults[name, shown[:70]] = ascii(line)[:80]
    assert not faults, "\n".join(f"{line}: {error!r}" for (_, error), line in faults.items())
