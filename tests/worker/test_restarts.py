"""What survives the worker's death."""

import asyncio
import contextlib
import signal

import pytest

from core.protocol import MESH
from core.store.database import Database
from core.toolspec import ToolError
from tests.support.programs import WorkerProgram
from tests.support.waiting import is_running, until, wait_for
from tests.worker.rig import Wire, text, unique
from worker.jobs import WORKER_MIGRATIONS, Client, Job, JobStore
from worker.queue import JobQueue, tool_result


@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGTERM], ids=lambda death: death.name)
def test_a_death_mid_task_interrupts_that_task_alone(own_worker, worker_api, held, tmp_path, death):
    wire, log, mesh = Wire(own_worker.url), tmp_path / "log", {"requestId": unique()}
    task = f"$ echo first $((1 + 1))\n{held.task}"
    wire.result(finished := wire.submit("say before", session="s"))
    running = wire.submit(task, mesh, session="s")
    (pid,) = wait_for(held.runs)
    queued = [wire.submit(f"$ echo {n} >> {log}") for n in range(3)]
    wire.cancel(queued[1])
    own_worker.process.send_signal(death)
    own_worker.process.wait(30)
    wait_for(lambda: not is_running(pid))
    assert not log.exists()

    own_worker.start()
    wait_for(lambda: log.exists() and log.read_text() == "0\n2\n")  # Without being asked.
    assert text(wire.result(finished)) == "before"
    assert wire.submit(task, mesh, session="s") == running
    result = wire.result(running)
    assert result["isError"] and result["_meta"][MESH]["outcome"] == "interrupted"
    assert "first 2" in text(result) and result["_meta"][MESH]["dollars"] > 0
    assert text(wire.run("say after", session="s")) == "after"
    assert b"say before" in worker_api.requests[-1].raw and not worker_api.rejections
    assert held.runs() == [pid]


def test_a_second_worker_on_the_account_follows_a_task_without_running_it(
    wire, worker_pool, worker_api, held
):
    id = wire.submit(held.task, mesh := {"requestId": unique()})
    wait_for(held.runs)
    with WorkerProgram(worker_pool[0].home, worker_api.url) as second:
        other = Wire(second.url)
        assert other.get(other.submit(held.task, mesh))["status"] == "working"
        with other.stream("subscriptions/listen", {"notifications": {"taskIds": [id]}}) as messages:
            next(messages)
            held.release()
            assert text(list(messages)[-2]["params"]["result"]) == "let go"
    assert len(held.runs()) == 1


async def test_tasks_that_arrive_while_it_stops_wait_for_the_next_start(tmp_path):
    ran = []

    async def work(job, queue):
        ran.append(job.id)
        if job.id == "running":
            await asyncio.Future()
        return tool_result("ok", "done")

    store = JobStore(Database(tmp_path / "worker.db", WORKER_MIGRATIONS))
    queue = JobQueue(store, "owner", work)
    queue.submit(Job("running", {}, Client(tasks=True)))
    plain = queue.submit(Job("plain", {}, Client()))
    await until(lambda: ran)
    await queue.aclose()
    assert plain.result["_meta"][MESH]["outcome"] == "interrupted"
    queue.cancel(queue.submit(Job("withdrawn", {}, Client(tasks=True))))
    queue.submit(Job("late", {}, Client(tasks=True)))
    with pytest.raises(ToolError, match="stopping"):
        queue.submit(Job("late and plain", {}, Client()))

    queue = JobQueue(store, "owner", work)
    await until(lambda: queue.find("late").ended)
    assert ran == ["running", "late"]
    store.db.close()


async def test_a_result_that_the_disk_refused_is_saved_before_the_worker_stops(tmp_path):
    async def fill_the_disk(job, queue):
        db.query("PRAGMA query_only = ON")
        return tool_result("precious", "done")

    with contextlib.closing(Database(tmp_path / "worker.db", WORKER_MIGRATIONS)) as db:
        queue = JobQueue(JobStore(db), "test", fill_the_disk)
        job = queue.submit(Job("one", {"task": "work"}, Client(tasks=True)))
        await until(lambda: job.ended)
        db.query("PRAGMA query_only = OFF")
        await queue.aclose()
    with contextlib.closing(Database(tmp_path / "worker.db", WORKER_MIGRATIONS)) as db:
        found = JobQueue(JobStore(db), "test", fill_the_disk).find("one")
    assert found.result["content"][0]["text"] == "precious"
