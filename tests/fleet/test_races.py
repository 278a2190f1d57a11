"""Results and mail when two things happen at once, the disk is full, or a server refuses."""

import asyncio
import contextlib
import json
import socket
import sys

import pytest

from core import events
from core.store.database import Database, StoreError
from core.store.schema import ROUTER_MIGRATIONS
from tests.support.programs import write_config
from tests.support.servers import SERVERS
from tests.support.waiting import free_port, until, wait_for

ASK = 'agent_ask {"question": "Which colour?"}'
ODD = {"name": "odd", "command": [sys.executable, str(SERVERS / "odd_tasks.py")]}


def send(to, text):
    return f"agent_send {json.dumps({'to': to, 'text': text, 'type': 'question'})}"


class Gate:
    def __init__(self, path):
        self.open = path.touch
        self.wait = f"$ until [ -e {path} ]; do sleep 0.02; done"


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "gate")
    yield gate
    gate.open()


@contextlib.contextmanager
def full_disk(db, statement=""):
    """Yields the writes that were refused."""
    query, refused = db.query, []

    def refusing(sql, *parameters):
        if sql.startswith(statement or ("INSERT", "UPDATE")):
            refused.append(sql)
            raise StoreError("The disk is full.")
        return query(sql, *parameters)

    db.query = refusing
    try:
        yield refused
    finally:
        del db.query


async def test_waiting_for_one_task_does_not_swallow_its_teammates_result(start, workers, gate):
    driver = start(*workers)
    await driver.enter(f"/bg alpha,beta {ASK}\n{gate.wait}")
    await until(lambda: [task.state for task in driver.tasks] == ["asking"] * 2)
    first, second = driver.tasks
    await driver.enter(f"/inbox {first.id} red")
    waiting = driver.begin(f"/wait {first.id}")
    await driver.enter(f"/inbox {second.id} blue")
    gate.open()
    await waiting
    await until(
        lambda: (second.id, "done") in [(e.id, e.state) for e in driver.of(events.TaskAnnounced)],
    )


def test_answers_that_came_before_a_kill_are_shown_by_the_next_wait(
    program, workers, gate, tmp_path
):
    router = program(*workers[:2])
    task = (
        f"$ mkdir {tmp_path}/first 2>/dev/null && echo quick || {{ {gate.wait[2:]}; echo slow; }}"
    )
    with router.started("-p", f"/send all {task}") as process:
        wait_for((tmp_path / "first").exists, 60)
        with contextlib.closing(Database(router.database, ROUTER_MIGRATIONS)) as db:
            wait_for(lambda: db.value("SELECT sum(ended) = 1 AND min(remote_id) > '' FROM tasks"))
        process.kill()
    gate.open()
    shown = router.run("-p", "/wait").stdout
    assert "quick" in shown and "slow" in shown


async def test_a_second_router_does_not_announce_what_the_first_is_waiting_for(
    start, workers, gate, tmp_path
):
    driver, other = start(*workers), start(*workers)
    sending = driver.begin(f"/send alpha,beta $ mkdir {tmp_path}/first || {gate.wait[2:]}")
    await until(lambda: any(task.ended for task in driver.tasks))
    other.router.refresh()
    driver.router.refresh()
    gate.open()
    assert await sending == 0
    other.router.refresh()
    assert driver.of(events.TaskAnnounced) == other.of(events.TaskAnnounced) == []


async def test_a_task_that_has_its_teams_id_can_be_answered_while_a_colleague_asks(start, workers):
    driver = start(*workers)
    await driver.enter(f"/bg alpha --with beta {send('beta', ASK)}\n{ASK}")
    await until(lambda: [task.state for task in driver.tasks] == ["asking"] * 2)
    try:
        await driver.output(f"/inbox {driver.tasks[0].id} red")
        assert "red" in (await driver.reaches("done", 0)).result
    finally:
        await driver.enter(f"/cancel {driver.tasks[0].team}")


async def test_mail_for_an_agent_that_died_waiting_is_delivered_after_its_restart(
    start, workers, own_worker, gate, tmp_path
):
    driver = start(workers[0], own_worker.server("frail"))
    listen = 'agent_inbox {"wait_seconds": 600}'
    steps = [send("frail", listen), gate.wait, send("frail", "say got it")]
    await driver.enter("/bg alpha --with frail " + "\n".join(steps))
    await until(lambda: len(driver.tasks) == 2 and "agent_inbox" in driver.tasks[1].status)
    await driver.output("/sh frail true")  # By now the request has been pushed too.
    own_worker.kill()
    gate.open()
    await driver.reaches("done", 0)
    own_worker.start(wait=False)
    await driver.reaches("interrupted", 1)
    await until(lambda: driver.tasks[-1].result == "got it")


async def test_mail_waits_behind_another_tasks_question_in_the_same_session(start, workers):
    driver = start(*workers)
    await driver.enter("/bg alpha,beta say ready")
    await until(lambda: all(task.ended for task in driver.tasks))
    await driver.enter(f"/send beta {ASK}")
    fleet, (sender, _, asking) = driver.router.fleet, driver.tasks
    request = {"op": "send", "to": "beta", "text": "say got it", "type": "question"}
    waiting = asyncio.create_task(fleet.tasks.wait([sender], lambda tasks: False))
    await asyncio.sleep(0)
    await fleet.mail.handle(sender, "key", request)
    await until(lambda: driver.tasks[-1].state != "queued")
    waiting.cancel()
    await driver.enter(f"/inbox {asking.id} red")
    await until(lambda: driver.tasks[-1].ended)
    assert driver.tasks[-1].result == "got it"


async def test_mail_for_a_down_worker_holds_up_no_call_and_follows_a_corrected_address(
    start, workers
):
    late = workers[1] | {"name": "late"}
    driver = start(workers[0], late | {"url": f"http://127.0.0.1:{free_port()}/mcp"})
    await driver.enter(f"/send alpha --with late {send('late', 'say got it')}")
    recap = await asyncio.wait_for(driver.output("/send late say hello", code=1), 30)
    assert "1 unreachable" in recap
    write_config(driver.config, [workers[0], late])
    await until(lambda: driver.tasks[1].result == "got it")


async def test_a_task_that_is_being_cancelled_puts_nobody_to_work(start, workers, gate):
    driver = start(*workers)
    await driver.enter(f"/bg alpha --with beta {gate.wait}")
    fleet = driver.router.fleet
    (task,) = fleet.tasks.current(driver.tasks)
    fleet.tasks.update(task, cancelling=True)
    request = {"op": "send", "to": "beta", "text": "say too late", "type": "question"}
    assert (await fleet.mail.handle(task, "key", request)).get("isError")
    await driver.reaches("cancelled")
    assert len(driver.tasks) == 1


async def test_mail_that_could_not_be_stored_is_stored_once_there_is_room(start, workers):
    driver = start(*workers)
    with full_disk(driver.router.db, "INSERT INTO mail") as refused:
        await driver.enter(f"/bg alpha --with beta {send('beta', 'say got it')}")
        await until(lambda: refused)
    try:
        await until(lambda: driver.tasks[-1].result == "got it")
    finally:
        await driver.enter(f"/cancel {driver.tasks[0].team}")


async def test_a_task_that_could_not_be_taken_over_is_taken_once_there_is_room(
    start, workers, gate
):
    driver = start(*workers)
    driver.begin(f"/send alpha {gate.wait}\nsay kept")
    await driver.reaches("working")
    later = start(*workers)
    await driver.router.fleet.tasks.aclose()
    with full_disk(later.router.db), pytest.raises(StoreError):
        later.router.refresh()
    await driver.router.fleet.roster.aclose()
    driver.router._watcher.cancel()
    gate.open()
    await until(lambda: later.tasks[0].result == "kept")


async def test_asking_again_for_an_unsaved_result_does_not_replace_it(start, workers, gate):
    driver = start(*workers)
    running = driver.begin(f"/sh alpha {gate.wait[2:]}; echo precious")
    task = await driver.reaches("working")
    with full_disk(driver.router.db):
        gate.open()
        assert await running == 0
        (again,) = driver.router.fleet.tasks.find(task.id)
        assert not driver.router.fleet.tasks.stranded(again) and "precious" in again.result
    await driver.close()
    assert "precious" in start().tasks[0].result


async def test_a_server_that_refuses_a_cancel_or_an_answer_still_gives_its_result(start):
    driver = start(ODD)
    await driver.enter("/bg odd finish first")
    await driver.enter(f"/cancel {(await driver.reaches('working')).id}")
    await until(lambda: driver.tasks[0].ended)
    outcomes = [(driver.tasks[0].state, driver.tasks[0].result)]

    await driver.enter("/send odd fail bare")
    outcomes.append((driver.tasks[1].state, driver.tasks[1].result))
    assert outcomes == [("done", "finished first"), ("failed", "out of paper")]

    await driver.enter("/send odd want blue")
    await driver.enter(f"/inbox {driver.tasks[2].id} red")
    await until(lambda: any("Not a colour in stock" in notice for notice in driver.notices))
    await driver.enter(f"/inbox {(await driver.reaches('asking')).id} blue")
    assert (await driver.reaches("done")).result == "painted"


async def test_ctrl_c_just_after_a_background_order_says_that_it_goes_on(start):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        driver = start({"name": "slow", "url": f"http://127.0.0.1:{silent.getsockname()[1]}/mcp"})
        ordering = driver.begin("/bg slow say hi")
        task = await driver.reaches("queued")
        ordering.cancel()
        await ordering
        shown = [output.text for output in driver.of(events.Output)]
        await driver.enter(f"/cancel {task.id}")
    assert "in the background" in "".join(shown)


async def test_an_author_that_keeps_no_session_gets_its_task_again_with_the_findings(
    start, workers
):
    driver = start(ODD, workers[0])
    await driver.output("/review odd alpha --rounds 2 write a poem", code=1)
    (second,) = [task.arguments["task"] for task in driver.tasks if task.step == "2/author"]
    assert "write a poem" in second.split("not approved")[0] and "a draft" in second
