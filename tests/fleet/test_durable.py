"""A task given to our worker is never lost and never run twice."""

import asyncio
import signal

import pytest

from core import events
from core.fleet import reports
from core.store.database import StoreError
from tests.scripted_api import Reply, call
from tests.support.programs import write_config
from tests.support.servers import cuttable_proxy, toy_command
from tests.support.waiting import is_running, until, wait_for


class Job:
    """A task that counts its runs, and then waits to be let go."""

    def __init__(self, folder):
        self._runs, self._gate = folder / "runs", folder / "gate"
        self.task = f"$ echo $$ >> {self._runs}; until [ -e {self._gate} ]; do sleep 0.02; done\nsay the answer is 42"

    def runs(self):
        return self._runs.read_text().split() if self._runs.exists() else []

    def release(self):
        self._gate.touch()


@pytest.fixture
def job(tmp_path):
    job = Job(tmp_path)
    yield job
    job.release()


@pytest.fixture
def relayed(workers, worker_pool):
    with cuttable_proxy(worker_pool[0].port) as relay:
        yield relay, workers[0] | {"url": f"http://127.0.0.1:{relay.port}/mcp"}


async def test_a_background_result_is_announced_and_reaches_the_model_once(
    start, api, workers, job
):
    driver = start(*workers)
    assert "in the background" in await driver.output(f"/bg alpha {job.task}")
    job.release()
    (announced,) = await until(lambda: driver.of(events.TaskAnnounced))
    assert (announced.worker, announced.text) == ("alpha", "the answer is 42")
    api.script("noted", "again")
    await driver.enter("any news?")
    await driver.enter("and now?")
    told = api.requests[0].user_text
    assert "<worker_output>" in told and "alpha" in told and "the answer is 42" in told
    assert api.requests[1].user_text == "and now?"


async def test_a_link_cut_mid_task_is_reattached(start, api, relayed, job):
    relay, server = relayed
    driver = start(server)
    api.script(Reply(call("alpha__delegate", {"task": job.task})), "done")
    turn = driver.begin("go")
    await until(job.runs)
    relay.cut()
    await until(lambda: "link lost" in driver.tasks[0].status)
    job.release()
    relay.restore()
    assert await turn == 0
    assert api.requests[1].result_texts == ["the answer is 42"]
    assert len(job.runs()) == 1


@pytest.mark.parametrize("direction", ["bytes_to_server", "bytes_to_client"])
async def test_a_link_cut_before_the_acknowledgement_runs_the_task_once(
    start, relayed, job, direction
):
    relay, server = relayed
    driver = start(server)
    # Not a delegation, whose subscription could still have bytes on the way to trip the cut.
    await driver.enter("/sh alpha true")
    job.release()
    relay.cut_after(**{direction: 10})
    sending = driver.begin(f"/send alpha {job.task}")
    await until(lambda: "link lost" in driver.tasks[-1].status)
    assert driver.tasks[-1].state == "sending"
    relay.restore()
    assert await sending == 0
    assert driver.tasks[-1].result == "the answer is 42"
    assert len(job.runs()) == 1


async def test_a_silently_dropped_link_is_noticed(start, relayed, job, monkeypatch):
    monkeypatch.setattr("core.fleet.following.ANSWER_SECONDS", 1)
    monkeypatch.setattr("core.fleet.following.POLL_WITH_PUSH", 0.2)
    relay, server = relayed
    driver = start(server)
    sending = driver.begin(f"/send alpha {job.task}")
    await until(job.runs)
    await driver.reaches("working")
    relay.freeze()
    await until(lambda: "stopped answering" in driver.tasks[0].status)
    relay.cut()
    relay.restore()
    job.release()
    assert await sending == 0


async def test_a_cancel_made_while_the_link_is_down_is_delivered_later(
    start, relayed, job, monkeypatch
):
    monkeypatch.setattr("core.fleet.tasks.CANCEL_SECONDS", 0.1)
    relay, server = relayed
    driver = start(server)
    await driver.enter(f"/bg alpha {job.task}")
    (pid,) = await until(job.runs)
    relay.cut()
    assert "has not confirmed" in await driver.output(f"/cancel {driver.tasks[0].id}", code=1)
    relay.restore()
    await driver.reaches("cancelled")
    await until(lambda: not is_running(int(pid)))


async def test_a_second_cancel_gives_up_on_a_worker_that_is_gone(start, relayed, job, monkeypatch):
    monkeypatch.setattr("core.fleet.tasks.CANCEL_SECONDS", 0.1)
    relay, server = relayed
    driver = start(server)
    await driver.enter(f"/bg alpha {job.task}")
    relay.cut()
    await until(lambda: not driver.router.fleet.roster.named("alpha").link)
    assert "/cancel it again" in await driver.output(f"/cancel {driver.tasks[0].id}", code=1)
    assert "Outcome unknown" in await driver.output(f"/cancel {driver.tasks[0].id}")
    assert await driver.output("/wait") == "No open tasks."


async def test_ctrl_c_cancels_the_running_task_and_never_starts_the_next(
    start, api, workers, job, tmp_path
):
    driver = start(*workers)
    second = call("alpha__delegate", {"task": f"$ touch {tmp_path}/second"})
    api.script(Reply(call("alpha__delegate", {"task": job.task}), second), "fine")
    turn = driver.begin("go")
    (pid,) = await until(job.runs)
    await until(lambda: len(driver.tasks) == 2)
    turn.cancel()
    assert await turn == 130
    await driver.reaches("cancelled", 0)
    assert not is_running(int(pid))
    assert await driver.output("next") == "fine"
    first, later = (r["content"][0]["text"] for r in api.requests[1].messages[2]["content"])
    assert "bash" in first and later.startswith("Never sent")
    assert not (tmp_path / "second").exists()


async def test_ctrl_c_leaves_background_tasks_alone(start, api, workers, job):
    driver = start(*workers)
    order = {"targets": ["alpha"], "task": job.task, "background": True}
    api.script(Reply(call("fleet_send", order)), Reply(call("fleet_tasks", {"action": "wait"})))
    turn = driver.begin("go")
    await until(lambda: len(driver.of(events.CallStarted)) == 2 and job.runs())
    turn.cancel()
    assert await turn == 130
    job.release()
    await driver.reaches("done")


async def test_a_deadline_moves_a_durable_task_to_the_background(start, api, workers, job):
    driver = start(workers[0] | {"timeout_seconds": 0.2})
    api.script(Reply(call("alpha__delegate", {"task": job.task})), "I will wait")
    assert await driver.enter("go") == 0
    assert "deadline passed" in api.requests[1].result_texts[0]
    job.release()
    assert "the answer is 42" in await driver.output(f"/wait {driver.tasks[0].id}")
    assert len(job.runs()) == 1


async def test_a_background_task_gives_up_its_slot(start, workers, job):
    driver = start(*workers, router={"max_parallel": 1})
    first = driver.begin(f"/send alpha {job.task}")
    await until(job.runs)
    driver.router.detach()
    assert await first == 0
    assert "quick" in await driver.output("/send beta say quick")
    assert driver.tasks[0].state == "working"


async def test_exit_says_which_tasks_go_on_and_a_later_router_collects_them(
    start, api, workers, job
):
    toy = {"name": "toy", "command": toy_command()}
    driver = start(workers[0], toy, attended=False)
    await driver.enter("/workers")
    await driver.enter(f"/bg alpha {job.task}")
    await driver.enter("/bg toy sleep 60")
    await driver.reaches("sending")
    durable, plain = driver.tasks
    await driver.close()
    assert any(f"Still running: {durable.id} on alpha" in text for text in driver.notices)
    assert any("Cannot outlive" in text and f"{plain.id} on toy" in text for text in driver.notices)
    job.release()
    later = start(workers[0], attended=False)
    collected = await later.output("/wait", code=1)
    assert "the answer is 42" in collected and f"[unknown] toy ({plain.id})" in collected
    assert await later.output("/wait") == "No open tasks."
    api.script("nothing here")
    await later.enter("a different conversation")
    assert "42" not in api.requests[0].user_text


def test_a_result_reaches_its_conversation_after_the_router_is_killed(program, api, workers, job):
    router = program(workers[0])
    api.script(Reply(call("alpha__delegate", {"task": job.task})), "it was 42")
    with router.started("-p", "go") as process:
        wait_for(job.runs)
        process.kill()
    job.release()
    assert "the answer is 42" in router.run("-p", "/wait").stdout
    assert router.run("--continue", "-p", "what happened?").stdout == "it was 42\n"
    assert api.requests[1].raw.count(b"the answer is 42") == 2  # The task's text, and its result.
    assert len(job.runs()) == 1


def test_closing_the_terminal_leaves_a_foreground_task_running(program, api, workers, job):
    router = program(workers[0])
    with router.terminal() as terminal:
        terminal.enter("/send alpha " + job.task.replace("\n", "\\\r"))
        terminal.until(job.runs)
        terminal.child.kill(signal.SIGHUP)
        assert terminal.exit_code() == 129
    job.release()
    with router.terminal() as terminal:
        terminal.shows("  the answer is 42")


async def test_a_worker_killed_mid_task_reports_interrupted_and_keeps_its_queue(
    start, own_worker, job
):
    driver = start(own_worker.server("box"))
    await driver.enter(f"/bg box {job.task}")
    await driver.enter("/bg box say second")
    await until(job.runs)
    await driver.reaches("working")
    own_worker.kill()
    await asyncio.to_thread(own_worker.start)
    await driver.reaches("done", 1)
    first = await driver.reaches("interrupted", 0)
    assert "echo $$" in first.result and len(job.runs()) == 1


async def test_a_worker_whose_records_were_wiped_is_not_sent_the_task_again(
    start, own_worker, job, tmp_path
):
    driver = start(own_worker.server("box"))
    await driver.enter(f"/bg box {job.task}")
    await until(job.runs)
    own_worker.kill()
    own_worker.env["XDG_STATE_HOME"] = str(tmp_path / "new-state")
    await asyncio.to_thread(own_worker.start)
    assert "replaced" in (await driver.reaches("unknown")).result
    assert len(job.runs()) == 1


async def test_a_task_survives_its_worker_being_removed_from_the_config(start, workers, job):
    driver = start(*workers[:2])
    await driver.enter(f"/bg alpha {job.task}")
    write_config(driver.config, workers[1:2])
    assert "alpha" not in await driver.output("/workers")
    job.release()
    assert (await driver.reaches("done")).result == "the answer is 42"


async def test_a_task_follows_a_renamed_worker_and_is_kept_for_a_missing_one(start, workers, job):
    driver = start(workers[0])
    await driver.enter(f"/bg alpha {job.task}")
    await driver.close()
    without = start(workers[1])
    assert "not in this config" in await without.output("/wait", code=1)
    await without.close()
    job.release()
    renamed = start(workers[0] | {"name": "first"}, attended=False)
    assert "the answer is 42" in await renamed.output("/wait")


async def test_a_second_router_can_wait_for_and_cancel_what_the_first_drives(start, workers, job):
    first = start(*workers)
    await first.enter(f"/bg alpha {job.task}")
    await until(job.runs)
    second = start(*workers)
    id = first.tasks[0].id
    assert not second.router.fleet.tasks.runs
    waiting = second.begin(f"/wait {id}")
    await second.enter(f"/cancel {id}")
    assert await waiting == 1
    assert first.tasks[0].state == "cancelled"


async def test_a_result_that_cannot_be_saved_is_still_shown_and_saved_later(start, tmp_path):
    driver = start({"name": "toy", "command": toy_command()})
    sending = driver.begin(f"/send toy wait {tmp_path}/gate")
    await driver.reaches("sending")
    driver.router.db.query("PRAGMA query_only = ON")
    with pytest.raises(StoreError):
        driver.router.db.query("DELETE FROM audit")
    (tmp_path / "gate").touch()
    assert await sending == 0
    assert "toy did" in driver.of(events.Output)[-1].text
    driver.router.db.query("PRAGMA query_only = OFF")
    assert "toy did" in (await driver.reaches("done")).result


async def test_a_task_that_is_silent_for_long_is_flagged(start, workers, job, monkeypatch):
    driver = start(*workers)
    await driver.enter(f"/bg alpha {job.task}")
    assert "SILENT" not in await driver.output("/tasks")
    monkeypatch.setattr(reports, "SILENT_AFTER", 0)
    assert "SILENT" in await driver.output("/tasks")


async def test_watch_shows_each_step_and_ctrl_c_only_stops_watching(start, workers, job):
    driver = start(*workers)
    await driver.enter(f"/bg alpha {job.task}")
    watching = driver.begin(f"/watch {driver.tasks[0].id}")
    await until(lambda: any("alpha call: bash echo $$" in text for text in driver.notices))
    watching.cancel()
    assert await watching == 130
    job.release()
    await driver.reaches("done")
