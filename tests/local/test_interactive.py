import asyncio
import shlex
import sys

import pytest

from core import events
from core.local.interactive import interactive_run
from core.toolspec import RESULT_LIMIT, ToolError
from tests import scripted_api
from tests.support.commands import cancel, pid_in, saved_file
from tests.support.environment import DUMMY_KEY
from tests.support.servers import sshd
from tests.support.waiting import is_running


def python(code):
    return shlex.join([sys.executable, "-c", code])


@pytest.fixture
def run(use):
    async def run(command, *steps, **options):
        steps = [s if isinstance(s, dict) else {"expect": s[0], "send": s[1]} for s in steps]
        return (await use(interactive_run, command=command, steps=steps, **options)).text

    return run


async def test_a_password_is_typed_at_a_real_terminal(run, tmp_path):
    ask = python("import getpass; open('got', 'w').write(getpass.getpass())")
    text = await run(ask, {"expect": "Password:", "send": "pâss $word", "secret": True})
    assert text == "Password: \n[exit code 0]"
    assert (tmp_path / "got").read_text() == "pâss $word"


async def test_prompts_match_in_any_order_and_an_absent_one_blocks_nothing(run):
    command = "read -p 'B? ' b; read -p 'A? ' a; read -p 'A? ' c; echo $a$b$c"
    text = await run(command, ("Overwrite?", "no"), ("A? ", "1"), ("A? ", 3), ("B? ", "2\n"))
    assert text.endswith("123\n[exit code 0]\n[steps not used: 'Overwrite?']")


@pytest.mark.parametrize("expect", ["[y/N]", r"\[y/N\]", "Go on? [y/N]", "[Gg]o on", "(?i)GO.*N"])
async def test_a_prompt_is_text_or_a_regex_and_is_not_answered_early(run, expect):
    command = (
        "printf 'busy/Now'; read -t 0.15 early; read -p $'\\nGo on? [y/N] ' a; echo =$early=$a"
    )
    assert "==y\n" in await run(command, (expect, "y"))


async def test_a_banner_or_an_echo_does_not_use_up_a_step(run):
    command = "echo Give a name and a colour; read -p 'colour: ' c; read -t 0.4 early; "
    command += "read -p 'name: ' n; echo =$c=$early=$n"
    assert "=no name==Ann\n" in await run(command, ("name", "Ann"), ("colour", "no name"))


async def test_a_coloured_menu_above_the_last_line_is_answered(run):
    command = r"printf '\e]0;title\aPick \e[1mone\e[0m:\n 1) a\n'; read a; echo picked $a"
    assert await run(command, ("Pick one", "1")) == "Pick one:\n 1) a\n1\npicked 1\n[exit code 0]"


async def test_a_command_with_every_stream_redirected_can_still_prompt(run, tmp_path):
    command = "exec >log 2>&1 </dev/null; sleep 0.1; printf PIN: >/dev/tty; head -1 /dev/tty"
    await run(command, ("PIN:", "12"), timeout=10)
    assert (tmp_path / "log").read_text() == "12\n"


@pytest.mark.parametrize("secret", ["7", "hunter2", "a.*(long) sécret", "0123456789" * 60])
@pytest.mark.parametrize("source", ["send", "send_env"])
async def test_an_echoed_secret_reaches_no_result_progress_or_file(
    run, call, monkeypatch, tmp_path, secret, source
):
    monkeypatch.setenv("MY_PASSWORD", secret)
    step = {"send": secret, "secret": True} if source == "send" else {"send_env": "MY_PASSWORD"}
    shown = []
    call.progress = shown.append
    command = 'read -erp "Key: " k; echo "$k" | tee got; yes x | head -20000; echo "<$k>"'
    text = await run(command, {"expect": "Key:", **step})
    assert (tmp_path / "got").read_text() == f"{secret}\n"
    expected = "Key: [secret]\n[secret]\n" + "x\n" * 20_000 + "<[secret]>\n"
    assert saved_file(text).read_text() == expected
    assert text.startswith(expected[:99]) and text.endswith(f"{expected[-99:]}[exit code 0]")
    assert len(text) <= RESULT_LIMIT and not any(secret[:5] in line for line in shown)
    assert len(secret) < 8 or secret in call.host.secrets.values


async def test_a_literal_secret_is_in_no_result_of_the_loop(api, start):
    step = {"expect": "Key:", "send": "open-sesame", "secret": True}
    asks = {"command": "read -p Key: k; echo $k | tee got", "steps": [step]}
    later = scripted_api.call("bash", {"command": "cat got"})
    api.script(scripted_api.Reply(scripted_api.call("interactive_run", asks), later), "Done.")
    driver = start()
    await driver.enter("Log in.")
    results = [event.text for event in driver.of(events.CallFinished)]
    assert len(results) == 2 and all("[secret]" in text for text in results)
    assert "sesame" not in repr([results, driver.of(events.CallProgress | events.CallStarted)])


async def test_send_env_can_pass_a_variable_that_children_do_not_inherit(run, tmp_path):
    command = 'read -p "Key${ANTHROPIC_API_KEY}: " k; echo $k >got'
    text = await run(command, {"expect": "Key: ", "send_env": "ANTHROPIC_API_KEY"})
    assert text == "Key: [secret]\n[exit code 0]"
    assert (tmp_path / "got").read_text() == f"{DUMMY_KEY}\n"


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ({"expect": "x", "send_env": "ABSENT"}, "ABSENT is not set"),
        ({"expect": "x", "send": "a", "send_env": "HOME"}, "both"),
        ({"expect": "", "send": "a"}, "expect"),
        ({"expect": "x", "reply": "a"}, "reply"),
    ],
)
async def test_a_bad_step_is_refused_before_anything_runs(run, tmp_path, step, cause):
    with pytest.raises(ToolError, match=cause):
        await run("touch ran", step)
    assert not (tmp_path / "ran").exists()


async def test_an_answer_that_the_terminal_would_truncate_is_not_sent(run, tmp_path):
    assert "over the terminal's" in await run("printf '> '; head -1 >got", (">", "x" * 5000))
    assert (tmp_path / "got").read_text() == ""


async def test_an_unanswered_prompt_times_out_with_the_transcript(use):
    result = await use(interactive_run, command='read -p "$$ Sure? "', timeout=0.5)
    assert result.is_error and "Sure? \n[stopped after 0.5 s" in result.text
    assert not is_running(int(result.text.split()[0]))


async def test_a_failure_shows_its_exit_code(use):
    result = await use(interactive_run, command="echo denied; exit 3")
    assert (result.text, result.is_error) == ("denied\n[exit code 3]", True)


async def test_cancel_ends_the_command_and_its_children(run, call, tmp_path):
    task = asyncio.create_task(run("echo begun; setsid sleep 100 & echo $! >pid; read"))
    pid = await pid_in(tmp_path / "pid")
    await cancel(task)
    assert not is_running(pid) and call.output_so_far == "begun\n"


async def test_an_ssh_host_key_is_accepted(run, tmp_path):
    with sshd(tmp_path / "server") as server:
        known = tmp_path / "known"
        options = [f"UserKnownHostsFile={known}", "StrictHostKeyChecking=ask", "BatchMode=no"]
        ssh = ["ssh", *(f"-o{option}" for option in options), *server.ssh_arguments]
        steps = [("password:", "unused"), ("(yes/no", "yes")]
        text = await run(shlex.join([*ssh, "echo $((6 * 7))"]), *steps)
    assert "42\n[exit code 0]" in text and "ssh-ed25519" in known.read_text()
