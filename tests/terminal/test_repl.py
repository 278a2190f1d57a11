"""The REPL on a real pseudo-terminal."""

import os
import re
import threading

import psutil

from tests.scripted_api import Reply, call, gate, text
from tests.support.programs import write_config
from tests.support.servers import silent_server, toy_command
from tests.support.waiting import free_port, is_running

CTRL_B, CTRL_C, CTRL_D, UP = "\x02", "\x03", "\x04", "\x1b[A"


def idle(terminal):
    terminal.until(
        lambda: "context" in terminal.text and not re.search("[⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏]", terminal.text)
    )


def test_a_reply_streams_as_markdown_above_a_status_bar(program, api):
    rest = threading.Event()
    api.script(Reply("A **bold** start", gate(rest), "\n\n- one\n- two"))
    with program({"name": "toy", "command": toy_command()}).terminal() as terminal:
        terminal.enter("hello")
        terminal.shows("A bold start")
        rest.set()
        terminal.shows("• two")
        terminal.until(
            lambda: re.search(r"sonnet-5-5 · 1/1 workers · context 0% · \$0\.\d+", terminal.text)
        )
        assert terminal.text.count("A bold start") == 1


def test_each_running_call_has_a_live_row_and_quitting_leaves_no_child(program, api, tmp_path):
    toys = [
        {"name": name, "command": toy_command("--name", name)} for name in ("gpu-box", "scraper")
    ]
    waits = [call(f"{toy['name']}__delegate", {"task": f"wait {tmp_path}/gate"}) for toy in toys]
    api.script(Reply(*waits, call("bash", {"command": "sleep 300 &"})), "finished")
    with program(*toys).terminal() as terminal:
        terminal.enter("go")
        terminal.until(
            lambda: re.search(
                r"gpu-box delegate  wait .* s\n. scraper delegate  wait .* s", terminal.text
            )
        )
        (tmp_path / "gate").touch()
        terminal.shows("finished")
        assert "✓ gpu-box delegate" in terminal.text
        children = psutil.Process(terminal.child.pid).children(recursive=True)
        terminal.press(CTRL_D)
        assert terminal.exit_code() == 0
        assert len(children) >= 2
        terminal.until(lambda: not any(is_running(child.pid) for child in children))


def test_a_paste_and_a_path_are_each_one_message(program, api):
    api.script("first", "second", "third")
    with program().terminal() as terminal:
        terminal.enter("\x1b[200~one\r/clear\rthree\x1b[201~")
        terminal.shows("first")
        idle(terminal)
        terminal.enter("/etc/hosts is empty")
        terminal.shows("second")
        idle(terminal)
        terminal.enter("a\\\rb\x1b\rc")
        terminal.shows("third")
    assert [request.user_text for request in api.requests] == [
        "one\n/clear\nthree",
        "/etc/hosts is empty",
        "a\nb\nc",
    ]


def test_a_long_paste_is_sent_whole_and_echoed_shortened(program, api):
    api.script("Received")
    pasted = "\n".join(f"line {number} 日本語" for number in range(5000))
    with program().terminal() as terminal:
        terminal.enter(f"\x1b[200~{pasted}\x1b[201~")
        terminal.shows("Received")
        assert "4,981 more lines" in terminal.text and "line 2500" not in terminal.text
    assert api.requests[0].user_text == pasted


def test_outside_text_cannot_act_on_the_terminal(program, api):
    attack = "ls [/tmp] \x1b]0;hi\x07\x1b[2J end"
    api.script(
        Reply(text(attack, chunk=2), call("bash", {"command": f"printf '%s' '{attack}'"})), "over"
    )
    with program().terminal() as terminal:
        terminal.enter("go")
        terminal.shows("over")
        assert terminal.text.count("ls [/tmp]") == 3
        assert b"\x1b]0;" not in terminal.raw and b"\x1b[2J" not in terminal.raw


def test_ctrl_c_cancels_the_turn_and_returns_unsent_text_then_clears_then_quits(program, api):
    api.script(Reply(call("bash", {"command": "sleep 60"})))
    with program().terminal() as terminal:
        terminal.enter("go")
        terminal.shows("here bash")
        terminal.enter("and also this")
        terminal.shows("next: and also this")
        terminal.press(CTRL_C)
        terminal.until(
            lambda: "Interrupted." in terminal.text and "> and also this" in terminal.text
        )
        terminal.press(CTRL_C)
        terminal.until(lambda: "and also this" not in terminal.text)
        terminal.press(CTRL_C)
        assert terminal.exit_code() == 0


def test_a_second_ctrl_c_exits_while_the_first_is_still_cancelling(program, api):
    api.script(Reply(call("bash", {"command": "sleep 60"})))
    with program().terminal() as terminal:
        terminal.enter("go")
        terminal.shows("here bash")
        terminal.press(CTRL_C * 2)
        assert terminal.exit_code() == 130


def test_typing_during_a_turn_steers_it_and_commands_answer_at_once(program, api, tmp_path):
    api.script(
        Reply(call("bash", {"command": f"until [ -e {tmp_path}/gate ]; do sleep 0.02; done"})),
        "steered",
    )
    with program().terminal() as terminal:
        terminal.enter("go")
        terminal.shows("here bash")
        terminal.enter("use the other disk")
        terminal.enter("/tasks")
        terminal.shows("No tasks yet.")
        terminal.enter("/clear")
        terminal.shows("next: /clear")
        (tmp_path / "gate").touch()
        terminal.shows("New conversation.")
    assert api.requests[1].user_text == "use the other disk"


def test_ctrl_b_sends_a_call_to_the_background_and_its_result_is_announced(
    program, api, workers, tmp_path
):
    task = f"$ until [ -e {tmp_path}/gate ]; do sleep 0.02; done\nsay all trained"
    api.script(Reply(call("alpha__delegate", {"task": task})), "carrying on")
    with program(workers[0]).terminal() as terminal:
        terminal.enter("train")
        terminal.shows("alpha delegate  bash until")
        terminal.press(CTRL_B)
        terminal.shows("carrying on")
        terminal.shows("1 in background")
        (tmp_path / "gate").touch()
        terminal.until(lambda: re.search(r"✓ alpha task \w+ done.*\n  all trained", terminal.text))


def test_an_announcement_waits_for_the_passage_that_is_streaming(program, api, workers, tmp_path):
    rest = threading.Event()
    api.script(Reply("first half\n\n", gate(rest), "second half"))
    with program(workers[0]).terminal() as terminal:
        terminal.enter(f"/bg alpha $ until [ -e {tmp_path}/gate ]; do sleep 0.02; done")
        terminal.shows("1 in background")
        terminal.enter("talk")
        terminal.shows("first half")
        (tmp_path / "gate").touch()
        terminal.until(lambda: "1 in background" not in terminal.text)
        rest.set()
        terminal.shows("✓ alpha task")
        assert terminal.text.index("second half") < terminal.text.index("✓ alpha task")


def test_an_elicitation_is_answered_at_the_prompt_and_the_draft_comes_back(program, api):
    asking = threading.Event()
    api.script(Reply("one moment", gate(asking), call("toy__ask", {})), "thanks")
    with program({"name": "toy", "command": toy_command("--kit")}).terminal() as terminal:
        terminal.enter("go")
        terminal.press("half a thought")
        terminal.shows("> half a thought")
        asking.set()
        for hint, answer in [("(string", "Ada"), ("(integer", ""), ("yes / no", "y")]:
            terminal.shows(hint)
            terminal.enter(answer)
        terminal.until(lambda: (m := re.search(r"\((\w+) / \w+", terminal.text)) and m[1] != "yes")
        terminal.enter(re.search(r"\((\w+) / \w+", terminal.text)[1])
        terminal.shows("thanks")
        assert "> half a thought" in terminal.text
    assert (
        '"Ada"' in api.requests[1].result_texts[0]
        and '"copies": 3' in api.requests[1].result_texts[0]
    )


def test_history_outlasts_the_run_and_holds_no_secret(program, api, home):
    api.script("Noted")
    headers = {"Authorization": "Bearer written-in-the-config"}
    router = program(
        {"name": "off", "url": "http://127.0.0.1:1", "headers": headers, "enabled": False}
    )
    with router.terminal() as terminal:
        terminal.enter(f"remember {os.environ['ANTHROPIC_API_KEY']} written-in-the-config please")
        terminal.shows("Noted")
    with router.terminal() as terminal:
        idle(terminal)
        terminal.press(UP)
        terminal.shows("> remember [secret] [secret] please")
    assert (home / ".local/state/researchmesh-router/history").stat().st_mode & 0o077 == 0


def test_commands_workers_and_tags_complete_while_the_fleet_is_silent(program):
    with silent_server() as silent:
        server = {
            "name": "gpu-box",
            "description": "Trains models",
            "tags": ["cuda"],
            "url": silent.url,
        }
        with program(server).terminal() as terminal:
            terminal.shows("0/1 workers")
            terminal.press("/wo")
            terminal.shows("Each worker as it is now")
            terminal.press("\t")
            terminal.shows("> /workers")
            terminal.press(CTRL_C + "/send g")
            terminal.shows("Trains models")
            terminal.press("\t,@")
            terminal.shows("@cuda")
            terminal.press("\t")
            terminal.shows("> /send gpu-box,@cuda")


def test_the_resume_picker_searches_what_was_said(program, api):
    api.script("a", "b", "c", "d")
    router = program()
    router.run(input="plan a trip\nwith llamas\n/clear\nfix the build\n")
    with router.terminal() as terminal:
        terminal.enter("/resume")
        terminal.shows("2 found")
        assert "Working" not in terminal.text
        terminal.press("llama")
        terminal.shows("1 found")
        terminal.enter("")
        terminal.shows("> with llamas")
        terminal.enter("go on")
        terminal.until(lambda: len(api.requests) == 4)
    assert api.requests[3].messages[0]["content"][0]["text"] == "plan a trip"


def test_with_no_key_commands_work_and_a_turn_says_what_to_export(program):
    router = program({"name": "dead", "url": f"http://127.0.0.1:{free_port()}/mcp"})
    del router.env["ANTHROPIC_API_KEY"]
    with router.terminal() as terminal:
        terminal.enter("/workers")
        terminal.until(lambda: re.search(r"dead +down .*connection refused", terminal.text))
        terminal.enter("hello")
        terminal.shows("export ANTHROPIC_API_KEY")
        assert terminal.text.count("! dead is down") == 1


def test_a_worker_added_to_the_config_joins_an_idle_prompt(program):
    router = program()
    with router.terminal() as terminal:
        idle(terminal)
        write_config(router.config, [{"name": "toy", "command": toy_command()}])
        terminal.shows("1/1 workers")


def test_workers_that_are_down_for_one_reason_share_a_notice(program):
    url = f"http://127.0.0.1:{free_port()}/mcp"
    with program(*({"name": f"w{n}", "url": url} for n in range(20))).terminal(
        columns=160
    ) as terminal:
        terminal.shows("more (see /workers) are down: connection refused")


def test_a_short_window_still_counts_the_calls_and_shows_a_question(program, api, tmp_path):
    waits = [call("toy__delegate", {"task": f"wait {tmp_path}/gate"}) for _ in range(12)]
    api.script(Reply(call("toy__ask", {}), *waits))
    with program({"name": "toy", "command": toy_command("--kit")}).terminal(rows=8) as terminal:
        terminal.enter("go")
        terminal.shows("and 12 more")
        terminal.shows("What to call it")


def test_no_color_gives_no_styling(program, api):
    api.script(Reply("**Bold** and `code`", call("bash", {"command": "false"})), "end")
    router = program()
    router.env["NO_COLOR"] = "1"
    with router.terminal() as terminal:
        terminal.enter("go")
        terminal.shows("end")
        terminal.press("/")
        terminal.shows("/think")
        assert set(re.findall(rb"\x1b\[([\d;]*)m", terminal.raw)) <= {b"", b"0"}
