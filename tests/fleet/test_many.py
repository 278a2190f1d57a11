"""One order to many workers: /send, /sh, /ask and their tools."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.fleet import reports
from core.store.ledger import Task
from core.terminal.commands.base import first_word, take_options
from core.tools import Place, Queues
from core.toolspec import RESULT_LIMIT, UsageError
from tests.scripted_api import Reply, call
from tests.support.servers import read_log, toy_http
from tests.support.waiting import free_port, is_running, until


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    log = tmp_path_factory.mktemp("farm") / "log"
    with toy_http("--count", "200", "--log", str(log)) as server:
        yield (
            [
                {"name": f"w{i}", "url": f"http://127.0.0.1:{server.port}/w{i}/mcp"}
                for i in range(200)
            ],
            log,
        )


async def test_a_recap_separates_outcomes_and_groups_equal_answers(start, api, workers, farm):
    dead = {"name": "dead", "url": f"http://127.0.0.1:{free_port()}/mcp"}
    driver = start(*workers[:2], farm[0][0], dead)
    recap = await driver.output("/send all fail\nsay fine", code=1)
    assert "2 done, 1 unreachable, 1 failed" in recap
    assert (
        recap.index("[failed] w0") < recap.index("[unreachable] dead") < recap.index("[done] alpha")
    )
    assert recap.count("\n  fine") == 1 and "connection refused" in recap
    assert api.requests == []


async def test_a_target_that_matches_nothing_runs_nothing(start, workers):
    driver = start(*workers)
    assert "Did you mean beta?" in await driver.output("/send alpha,betta say hi", code=2)
    assert "@gpu" in await driver.output("/sh @gpu true", code=2)
    assert driver.tasks == []


async def test_200_different_answers_fit_the_result_limit_and_each_is_whole_in_the_ledger(
    start, api, farm
):
    driver = start(*farm[0], router={"max_parallel": 64})
    api.script(Reply(call("fleet_send", {"targets": ["all"], "task": "x" * 2000})), "ok")
    await until(lambda: all(w.link for w in driver.router.fleet.roster.workers.values()), 90)
    assert await driver.enter("go") == 0
    (recap,) = api.requests[1].result_texts
    assert len(recap) <= RESULT_LIMIT and "200 done" in recap
    assert all(f"] w{i} (" in recap for i in range(200))
    last = driver.tasks[-1]
    assert f"{last.worker} did: {'x' * 2000}" in await driver.output(f"/tasks {last.id}")


async def test_no_more_than_max_parallel_machines_are_busy(start, farm, tmp_path):
    servers, log = farm
    driver = start(*servers[:5], router={"max_parallel": 2})
    task = f"wait {tmp_path}/gate"
    sending = driver.begin(f"/send all {task}")

    def mine():
        return [entry["event"] for entry in read_log(log) if entry["arguments"]["task"] == task]

    await until(lambda: mine() == ["start", "start"])
    assert [t.state for t in driver.tasks].count("queued") == 3
    (tmp_path / "gate").touch()
    assert await sending == 0
    busy = [mine()[:i].count("start") - mine()[:i].count("end") for i in range(11)]
    assert max(busy) == 2


async def test_a_direct_command_gives_exit_codes_and_uses_no_model(
    start, api, worker_api, workers, farm
):
    driver = start(*workers[:2], farm[0][0])
    recap = await driver.output("/sh alpha, beta echo 'a  b'; exit 3", code=1)
    assert "2 failed" in recap and "a  b\n  [exit 3]" in recap
    assert "cannot run direct commands" in await driver.output("/sh w0 true", code=1)
    assert "stopped after 1 s" in await driver.output("/sh --timeout 1 alpha sleep 30", code=1)
    assert api.requests == worker_api.requests == []
    api.script("hello")
    await driver.enter("hi")
    assert api.requests[0].user_text == "hi"


async def test_a_direct_command_does_not_wait_behind_a_delegation(start, workers, tmp_path):
    driver = start(*workers, router={"max_parallel": 1})
    busy = driver.begin(f"/send alpha $ until [ -e {tmp_path}/gate ]; do sleep 0.02; done")
    await driver.reaches("working")
    assert "busy" in await driver.output("/workers alpha")
    assert await driver.enter(f"/sh alpha touch {tmp_path}/gate") == 0
    assert await busy == 0


async def test_ctrl_c_ends_a_direct_command_on_the_worker(start, workers, tmp_path):
    driver = start(*workers)
    pid = tmp_path / "pid"
    running = driver.begin(f"/sh alpha echo $$ > {pid}; sleep 60")
    await until(lambda: pid.exists() and pid.read_text())
    running.cancel()
    assert await running == 130
    await until(lambda: not is_running(int(pid.read_text())))


async def test_dagent_limits_the_fleet_tools_too(start, api, workers, tmp_path):
    driver = start(*workers)
    api.script(
        Reply(
            call("fleet_shell", {"targets": ["all"], "command": "echo hi"}),
            call("fleet_send", {"targets": ["beta"], "task": "say no"}),
            call("fleet_send", {"targets": ["alpha"], "task": "say no", "colleagues": ["beta"]}),
            call("fleet_review", {"author": "alpha", "reviewers": ["beta"], "task": "say no"}),
            call("fleet_copy", {"source": str(tmp_path), "destination": "alpha:x"}),
        ),
        "done",
    )
    await driver.enter("/dagent alpha look around")
    allowed, *refused = api.requests[1].results
    assert "1 done" in allowed["content"][0]["text"] and all(r["is_error"] for r in refused)
    assert [task.worker for task in driver.tasks] == ["alpha"]


async def test_ask_gathers_every_answer_in_full(start, farm):
    driver = start(*farm[0][:3])
    report = await driver.output("/ask w0,w2 which is faster?")
    assert (
        "## w0\n\nw0 did: which is faster?" in report
        and "## w2" in report
        and "w1" not in report.split("\n", 1)[1]
    )


def test_headless_any_failure_gives_exit_1(program, farm):
    router = program(*farm[0][:2])
    assert router.run("-p", "/send all same thing").returncode == 0
    failed = router.run("-p", "/send all fail now")
    assert failed.returncode == 1 and "2 failed" in failed.stdout


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["done", "failed", "unknown"]),
            st.text(max_size=30),
            st.integers(0, 3000),
        ),
        min_size=1,
        max_size=200,
    )
)
def test_a_recap_names_every_worker_within_the_limit_and_no_answer_can_forge_a_heading(answers):
    tasks = [
        Task(
            "t",
            "c",
            "call",
            f"worker-{i}",
            {},
            id=f"i{i}",
            state=state,
            ended=True,
            result=f"{text}\n[done] x" * size,
        )
        for i, (state, text, size) in enumerate(answers)
    ]
    recap = reports.recap(tasks, for_model=True)
    assert len(recap) <= RESULT_LIMIT
    assert all(task.worker in recap for task in tasks)
    assert "\n[done] x" not in recap


@given(
    st.lists(st.tuples(st.sampled_from("abcd"), st.booleans(), st.integers(0, 9)), max_size=30),
    st.integers(1, 3),
)
def test_queues_keep_each_machines_order_and_the_limit(moves, limit):
    queues, waiting = Queues(lambda: limit), []
    for machine, background, leaver in moves:
        waiting.append(Place(machine, background, lambda: None))
        queues.join(waiting[-1])
        if leaver < len(waiting):
            queues.leave(waiting.pop(leaver))
        heads = {place.machine: place for place in reversed(waiting)}.values()
        assert all(place in heads for place in waiting if place.admitted)
        assert all(place.admitted for place in heads if place.background)
        foreground = [place for place in heads if not place.background]
        assert sum(place.admitted for place in foreground) == min(limit, len(foreground))


@given(st.text(alphabet=" ,\n-=abw'\"", max_size=30))
def test_command_parsing_never_alters_the_free_text(text):
    word, rest = first_word(text)
    assert (word + rest).replace(" ", "").replace("\n", "") == text.replace(" ", "").replace(
        "\n", ""
    )
    try:
        _, rest = take_options(text, a=True, b=False)
    except UsageError as error:
        assert "--" in str(error)
    else:
        assert text.rstrip().endswith(rest)


async def test_workers_that_are_down_for_one_reason_share_one_entry(start):
    driver = start(
        *({"name": f"dead{n}", "url": f"http://127.0.0.1:{free_port()}/mcp"} for n in range(5))
    )
    recap = await driver.output("/sh all true", code=1)
    assert recap.count("Never sent") == 1 and "[unreachable] 5 workers" in recap, recap
