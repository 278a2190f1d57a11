import os
import signal

import pytest

from core.local.process import Finished, require_program, run_program
from core.toolspec import ToolError
from tests.support.commands import pid_in
from tests.support.waiting import is_running, until


def test_a_missing_program_gives_the_install_command():
    with pytest.raises(ToolError, match="sudo apt install its-package"):
        require_program(["no-such-program"], "its-package")


async def test_a_program_gets_its_input_and_no_key(call):
    argv = ["sh", "-c", "cat; echo $ANTHROPIC_API_KEY$ADDED >&2; exit 3"]
    finished = await run_program(call, argv, timeout=30, stdin=b"in", env={"ADDED": "x"})
    assert finished == Finished(3, b"in", b"x\n")


async def test_a_timeout_ends_the_group_and_does_not_wait_for_a_child_that_left_it(call, tmp_path):
    script = "sleep 500 & echo $! >member; setsid sleep 500 & echo $! >escaped; wait"
    try:
        with pytest.raises(ToolError, match="did not finish"):
            await run_program(call, ["sh", "-c", script], timeout=0.5)
        assert not is_running(await pid_in(tmp_path / "member"))
    finally:
        os.kill(escaped := await pid_in(tmp_path / "escaped"), signal.SIGKILL)
        await until(lambda: not is_running(escaped))
