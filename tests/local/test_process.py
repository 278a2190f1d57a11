import pytest

from core.local.process import Finished, require_program, run_program
from core.toolspec import ToolError
from tests.support.commands import pid_in, program
from tests.support.waiting import is_running, until


def test_a_missing_program_gives_the_install_command():
    with pytest.raises(ToolError, match="sudo apt install its-package"):
        require_program(["no-such-program"], "its-package")


async def test_a_program_gets_its_input_and_no_key(call):
    argv = ["sh", "-c", "cat; echo $ANTHROPIC_API_KEY$ADDED >&2; exit 3"]
    finished = await run_program(call, argv, timeout=30, stdin=b"in", env={"ADDED": "x"})
    assert finished == Finished(3, b"in", b"x\n")


TWO_CHILDREN = "sleep 500 & echo $! >member; setsid sleep 500 & echo $! >escaped; wait"


async def children_in(folder):
    return [await pid_in(folder / name) for name in ("member", "escaped")]


async def test_a_timeout_ends_the_group_and_a_child_that_left_it(call, tmp_path):
    with pytest.raises(ToolError, match="did not finish"):
        await run_program(call, ["sh", "-c", TWO_CHILDREN], timeout=0.5)
    assert not any(map(is_running, await children_in(tmp_path)))


async def test_a_program_does_not_outlive_a_killed_owner(tmp_path):
    run = f"run_program(call, ['sh', '-c', {TWO_CHILDREN!r}], timeout=100)"
    code = f"from core.local.process import run_program\nasyncio.run({run})"
    with program(tmp_path, code) as owner:
        try:
            pids = await children_in(tmp_path)
        finally:
            owner.kill()
    await until(lambda: not any(map(is_running, pids)))
