"""-p, --json and piped input."""

import signal
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core import VERSION, events
from core.terminal.commands import COMMANDS, find_command
from core.terminal.lines import Lines
from core.terminal.table import cells
from core.toolspec import UsageError
from tests.scripted_api import HttpError, Reply, call
from tests.support.environment import ROOT
from tests.support.waiting import is_running, wait_for


def test_only_the_final_answer_goes_to_stdout(program, api):
    api.script(Reply("Let me look.", call("bash", {"command": "echo seen"})), "The **answer**.")
    router = program()
    router.env["CLAUDE_SHOW_USAGE"] = "1"
    done = router.run("-p", "-", input="from\nstandard input")
    assert (done.returncode, done.stdout) == (0, "The **answer**.\n")
    assert "Let me look." in done.stderr and "seen" in done.stderr and "cache read" in done.stderr
    assert "\x1b" not in done.stderr
    assert api.requests[0].user_text == "from\nstandard input"


def test_json_prints_one_event_a_line(program, api):
    api.script(Reply(call("bash", {"command": "echo seen"}, id="toolu_1")), "ok")
    streamed = program().events("-p", "go")
    printed = [event for event in streamed if event["type"] not in ("text", "call_progress")]
    assert "".join(event["text"] for event in streamed if event["type"] == "text") == "ok"
    assert [event["type"] for event in printed] == [
        *("reply_ended", "usage", "call_started", "call_finished"),
        *("reply_ended", "usage", "turn_ended", "exit"),
    ]
    assert printed[2] == {
        "type": "call_started",
        "id": "toolu_1",
        "machine": "(local)",
        "tool": "bash",
        "summary": "echo seen",
    }
    assert printed[-2] == {"type": "turn_ended", "status": "done", "answer": "ok", "reason": ""}
    assert printed[-1]["code"] == 0 and printed[-1]["conversation"]


def test_exit_codes(program, api):
    router = program()
    api.script(HttpError(403, "permission_error", "not for you"))
    failed = router.run("-p", "go")
    assert (failed.returncode, failed.stdout) == (1, "") and "not for you" in failed.stderr
    for arguments in (
        ["-p", "/wrokers"],
        ["-p", " "],
        ["--json"],
        ["--resume", "nothing", "-p", "x"],
    ):
        assert router.run(*arguments).returncode == 2
    assert router.run("--version").stdout == f"researchmesh-router {VERSION}\n"
    router.config.write_text("[router]\nmax_paralel = 3\n")
    broken = router.run("-p", "go")
    assert broken.returncode == 2 and "Did you mean max_parallel?" in broken.stderr


def test_ctrl_c_gives_130_and_ends_the_running_command(program, api, tmp_path):
    pid = tmp_path / "pid"
    api.script(Reply(call("bash", {"command": f"echo $$ > {pid}; sleep 60"})))
    with program().started("-p", "go") as process:
        wait_for(lambda: pid.exists() and pid.read_text())
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert not is_running(int(pid.read_text()))


def test_with_no_worker_a_turn_never_imports_mcp(program, api):
    api.script("hi")
    router = program()
    router.argv.insert(1, "-Ximporttime")
    imported = {
        line.rpartition("|")[2].strip() for line in router.run("-p", "go").stderr.splitlines()
    }
    assert "anthropic" in imported and not {"mcp", "prompt_toolkit", "genai_prices"} & imported


def test_a_command_loads_only_the_sdk_that_it_needs(program, workers):
    router = program(workers[0])
    router.argv.insert(1, "-Ximporttime")
    for command, needed in {"/help": set(), "/sh alpha true": {"mcp"}}.items():
        done = router.run("-p", command)
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert done.returncode == 0 and imported & {"mcp", "anthropic"} == needed


def test_the_prompt_needs_neither_sdk():
    probe = "import sys, main, core.cli; print({'anthropic', 'mcp', 'pydantic', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", probe], cwd=ROOT, text=True) == "set()\n"


async def test_voice_toggles_without_a_speak_section_and_says_what_is_missing(start):
    driver = start()
    said = await driver.output("/voice")
    assert "Voice is on." in said and "[speak]" in said
    assert await driver.output("/voice") == "Voice is off."
    assert "[listen]" in await driver.output("/listen 1", code=1)
    assert "above 0" in await driver.output("/listen soon", code=2)


async def test_help_lists_every_command_and_tools_lists_22(start):
    driver = start()
    listed = await driver.output("/help")
    assert all(command.usage in listed for command in COMMANDS.values())
    assert len((await driver.output("/tools")).splitlines()) == 22


@pytest.mark.parametrize(
    "line", ["/etc/hosts is empty", "/tmp is full", "see /help", "// comment", "/data has what?"]
)
def test_text_that_only_looks_like_a_command_is_a_message(line):
    assert find_command(line) is None


@given(st.text(alphabet="/sendhlp \n\t,@é", max_size=20))
def test_any_line_is_a_command_a_message_or_a_usage_error(line):
    try:
        found = find_command(line)
    except UsageError as error:
        assert "Unknown command" in str(error)
    else:
        assert found is None or line.split()[0] == found[0].name


@given(st.text(), st.text(), st.integers(60, 200))
def test_a_calls_row_fits_the_screen_and_holds_no_control_character(name, words, width):
    lines = Lines(colour=False)
    lines.of(events.CallStarted("id", name[:12], name[:12], words * 20), width)
    shown = lines.of(events.CallFinished("id", "done", words * 20), width)
    assert all(cells(line) < width for line in shown[1:]) and cells(shown[0]) < max(width, 66)
    table = lines.of(events.Table(["a", "b"], [[name, words]]), width)
    assert not any(
        ord(character) < 32 or 127 <= ord(character) < 160 for character in "".join(shown + table)
    )
