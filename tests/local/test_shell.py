import asyncio
import dataclasses
import os
import shlex
import subprocess
import sys

import httpx
import pexpect
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.local import capture, shell
from core.local.capture import Masker
from core.local.shell import ShellResult, bash, end_children, run_shell
from core.secrets import Secrets
from core.toolspec import RESULT_LIMIT, ToolError
from tests.support.commands import PRELUDE, cancel, pid_in, program, saved_file
from tests.support.environment import DUMMY_KEY, ROOT
from tests.support.waiting import free_port, is_listening, is_running, until

SLEEPER = "sh -c 'echo $$ >{}; exec sleep 100'"
ESCAPES = {
    "plain": f"{SLEEPER} &",
    "deaf": f"trap '' TERM HUP; {SLEEPER} &",
    "own-group": f"set -m; {SLEEPER} &",
    "daemon": f"env -i setsid -f {SLEEPER} >/dev/null 2>&1",
    "stopped": "sh -c 'echo $$ >{}; kill -STOP $$' &",
    "unmarked": f"(ulimit -Sx unlimited; exec {SLEEPER}) & sleep 100 &",
}
ALL_ESCAPES = "\n".join(f"({command.format(name)})" for name, command in ESCAPES.items())


async def escaped_pids(folder):
    pids = [await pid_in(folder / name) for name in ESCAPES]
    assert all(map(is_running, pids))
    return pids


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("command -v nope &>/dev/null && echo yes; echo end", "end\n"),
        ("echo x=5 >vars; source vars; [[ $x == 5* ]] && echo {1..3}", "1 2 3\n"),
        ("echo a; echo b >&2; echo c", "a\nb\nc\n"),
        ("echo a >/dev/stderr; echo b >/dev/stdout", "a\nb\n"),
        ("printf 'caf\\xe9 \\xe2\\x82\\xac'", "caf� €"),
        ("yes | head -1", "y\n"),
        ("true", "[no output]"),
        pytest.param(f"wc -c <<<{'x' * 300_000}", "300001\n", id="longer than an argument"),
    ],
)
async def test_commands_behave_as_in_bash(use, command, output):
    result = await use(bash, command=command)
    assert (result.text, result.is_error) == (output, False)


async def test_each_call_is_a_new_shell_in_the_working_folder(use, tmp_path):
    await use(bash, command="cd /; export KEPT=1")
    assert (await use(bash, command="echo $PWD:$KEPT")).text == f"{tmp_path}:\n"
    assert not (await use(bash, restart=True)).is_error
    assert (await use(bash, restart=True, command="echo ran")).text == "ran\n"


@pytest.mark.parametrize(
    ("command", "cause"), [(None, "Give the"), ("echo \0", "NUL"), ("echo \ud83c", "valid")]
)
async def test_an_impossible_command_is_refused_with_the_cause(use, command, cause):
    with pytest.raises(ToolError, match=cause):
        await use(bash, command=command)


async def test_a_failure_shows_the_exit_code_or_signal(use):
    result = await use(bash, command="echo running; exit 1")
    assert (result.text, result.is_error) == ("running\n[exit code 1]", True)
    assert "signal 9" in (await use(bash, command="kill -9 $$")).text


async def test_long_output_keeps_its_last_lines_and_is_saved_byte_for_byte(use):
    command = "printf '\\xff\\r\\n'; seq -f 'line number %g' 3000; echo broken >&2; exit 2"
    text = (await use(bash, command=command)).text
    assert text.endswith("line number 3000\nbroken\n[exit code 2]")
    assert len(text) <= RESULT_LIMIT
    lines = "".join(f"line number {n}\n" for n in range(1, 3001))
    assert saved_file(text).read_bytes() == b"\xff\r\n" + lines.encode() + b"broken\n"


async def test_the_saved_file_is_bounded_and_the_tail_is_still_the_real_one(use, monkeypatch):
    monkeypatch.setattr(capture, "SAVED_LIMIT", 1_000_000)
    text = (await use(bash, command="yes | head -c 5000000; echo last")).text
    assert "the first 1 MB are in" in text and text.endswith("last\n")
    assert saved_file(text).stat().st_size == 1_000_000


async def test_output_that_cannot_be_saved_is_still_shown(use, call):
    call.output_dir.write_text("in the way")
    text = (await use(bash, command="seq 50000")).text
    assert "could not be saved" in text and text.endswith("50000\n")


def test_a_flood_of_output_takes_little_memory(tmp_path):
    code = """
import tracemalloc
from core.local.shell import run_shell
tracemalloc.start()
result = asyncio.run(run_shell(call, "head -c 300000000 /dev/zero", 100))
assert "of 300,000,000 characters" in result.output
assert tracemalloc.get_traced_memory()[1] < 10e6
"""
    assert program(tmp_path, code).wait() == 0


async def test_the_key_is_withheld_and_masked_in_results_progress_and_files(use, call, tmp_path):
    assert (await use(bash, command="echo key=$ANTHROPIC_API_KEY")).text == "key=\n"
    shown = []
    call.progress = shown.append
    (tmp_path / "keys").write_text(f"{DUMMY_KEY}\n" * 50_000)
    text = (await use(bash, command="cat keys")).text
    assert saved_file(text).read_text() == "[secret]\n" * 50_000
    assert set(shown) == {"[secret]"} and "sk-" not in text


@given(st.lists(st.text("abs", max_size=5)), st.lists(st.text("abs", min_size=1, max_size=4)))
def test_masking_does_not_depend_on_how_output_is_split(pieces, secrets):
    whole = Masker(Secrets(), secrets).feed("".join(pieces), final=True)
    masker = Masker(Secrets(), secrets)
    assert "".join(map(masker.feed, pieces)) + masker.feed("", final=True) == whole
    assert not any(secret in part for secret in secrets for part in whole.split("[secret]"))


def test_a_command_cannot_read_the_users_terminal(tmp_path):
    code = """
from core.local.shell import run_shell
result = asyncio.run(run_shell(call, "read a; echo status $?; read b </dev/tty", 20))
print(result.output, "left for us:", input())
"""
    user = pexpect.spawn(sys.executable, ["-c", PRELUDE + code, str(tmp_path)], cwd=str(ROOT))
    user.sendline("my keys")
    screen = user.read().decode()
    user.close()
    assert "status 1" in screen and "/dev/tty: No such device" in screen
    assert "left for us: my keys" in screen


async def test_a_background_server_goes_on_writing_until_exit(use, host):
    port = free_port()
    python = shlex.quote(sys.executable)
    result = await use(bash, command=f"{python} -m http.server --bind 127.0.0.1 {port} &")
    await until(lambda: is_listening(port))
    async with httpx.AsyncClient(trust_env=False) as client:
        for _ in range(20):  # More than a pipe holds.
            await client.get(f"http://127.0.0.1:{port}/?{'x' * 5000}")
    await until(lambda: saved_file(result.text).read_text().count('" 200 -') == 20)
    await host.aclose()
    assert not is_listening(port)


async def test_exit_ends_every_kind_of_background_child_and_no_stranger(use, host, tmp_path):
    before = psutil.Process().children()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        await use(bash, command=ALL_ESCAPES)
        pids = await escaped_pids(tmp_path)
        await host.aclose()
        assert not any(map(is_running, pids))
        assert stranger.poll() is None
    assert set(psutil.Process().children()) <= set(before)


async def test_a_child_may_clean_up_before_it_is_killed(use, host, tmp_path):
    child = "trap 'echo bye; touch tidied; exit' TERM; echo $BASHPID >pid; sleep 100 & wait"
    await use(bash, command=f"({child}) &")
    await pid_in(tmp_path / "pid")
    await host.aclose()
    assert (tmp_path / "tidied").exists()


async def test_cancel_ends_only_that_command_and_keeps_its_output(use, call, tmp_path):
    await use(bash, command=ESCAPES["plain"].format("earlier"))
    command = f"echo begun\n{ALL_ESCAPES}\nsleep 100; touch went-on"
    task = asyncio.create_task(use(bash, command=command))
    pids = await escaped_pids(tmp_path)
    await cancel(task)
    assert not any(map(is_running, pids))
    assert call.output_so_far.startswith("begun\n")
    assert not (tmp_path / "went-on").exists()
    assert is_running(await pid_in(tmp_path / "earlier"))


@pytest.mark.parametrize("turns", range(1, 6))
async def test_a_cancel_during_the_start_leaves_nothing(use, tmp_path, turns):
    task = asyncio.create_task(use(bash, command="sleep 100 & sleep 100"))
    for _ in range(turns):
        await asyncio.sleep(0)
    await cancel(task)
    assert str(tmp_path) not in [p.info["cwd"] for p in psutil.process_iter(["cwd"])]


async def test_the_time_limit_ends_the_command_and_shows_its_output(use, monkeypatch):
    monkeypatch.setattr(shell, "TIMEOUT_SECONDS", 0.5)
    result = await use(bash, command="sleep 100 & echo $!; wait")
    pid, note = result.text.splitlines()
    assert result.is_error and "stopped after 0.5 s" in note
    assert not is_running(int(pid))


async def test_commands_can_run_at_once(call):
    os.mkfifo(call.cwd / "pipe")
    commands = [("cat pipe", 30), ("echo hello >pipe; exit 4", 30), ("sleep 100", 0.05)]
    assert await asyncio.gather(*(run_shell(call, *command) for command in commands)) == [
        ShellResult(0, "hello\n", False),
        ShellResult(4, "", False),
        ShellResult(None, "", True),
    ]


async def test_the_children_of_chosen_calls_can_be_ended(call, tmp_path):
    for name in "abc":
        await run_shell(dataclasses.replace(call, id=name), ESCAPES["daemon"].format(name), 30)
    pids = [await pid_in(tmp_path / name) for name in "abc"]
    await end_children(call.host, ["a", "c", "never ran"])
    assert list(map(is_running, pids)) == [False, True, False]


async def test_commands_do_not_outlive_a_killed_program(tmp_path):
    command = f"{ALL_ESCAPES}\n{SLEEPER.format('foreground')}"
    code = f"from core.local.shell import run_shell\nasyncio.run(run_shell(call, {command!r}, 100))"
    with program(tmp_path, code) as owner:
        try:
            pids = [*await escaped_pids(tmp_path), await pid_in(tmp_path / "foreground")]
        finally:
            owner.kill()
    await until(lambda: not any(map(is_running, pids)))


async def test_calls_leak_no_descriptors(use, call):
    await use(bash, command="true")
    before = psutil.Process().num_fds()
    await use(bash, command="seq 50000")
    with pytest.raises(FileNotFoundError, match="gone"):
        await run_shell(dataclasses.replace(call, cwd=call.cwd / "gone"), "true", 30)
    assert psutil.Process().num_fds() <= before
