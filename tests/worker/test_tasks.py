"""The Tasks extension on the wire, and the queue behind it."""

import datetime
import json

import pytest

from core.protocol import MESH, TASKS
from tests.support.waiting import is_running, wait_for
from tests.worker.rig import WITH_TASKS, delegation, text, unique

ASKING = WITH_TASKS | {"elicitation": {"form": {}}}


def test_the_extension_is_advertised(wire):
    extensions = wire.ask("server/discover")["result"]["capabilities"]["extensions"]
    assert extensions[TASKS] == {} and extensions[MESH]["outlivesClient"]
    assert "GB memory" in extensions[MESH]["machine"]


def test_a_handle_is_flat_and_can_be_asked_for_at_once(wire, held):
    handle = wire.ask("tools/call", delegation(held.task))["result"]
    assert (handle["resultType"], handle["status"], handle["ttlMs"]) == ("task", "working", None)
    assert handle["pollIntervalMs"] > 0
    created, updated = (
        datetime.datetime.fromisoformat(handle[key]) for key in ("createdAt", "lastUpdatedAt")
    )
    assert created.tzinfo and created <= updated
    state = wire.get(handle["taskId"])
    assert state["resultType"] == "complete" and "result" not in state
    assert state["ttlMs"] is None and state["createdAt"] == handle["createdAt"]
    wait_for(lambda: "echo $$" in wire.get(handle["taskId"])["statusMessage"])
    held.release()
    assert text(wire.result(handle["taskId"])) == "let go"


def test_a_request_that_did_not_opt_in_gets_no_task(wire):
    id = wire.submit("say one")
    assert wire.run("say two")["resultType"] == "complete"
    for method in ("tasks/get", "tasks/update", "tasks/cancel"):
        assert wire.ask(method, {"taskId": id}, {})["error"]["code"] == -32021
    listening = wire.ask("subscriptions/listen", {"notifications": {"taskIds": [id]}}, {})
    assert listening["error"]["code"] == -32021


@pytest.mark.parametrize("method", ["tasks/get", "tasks/update", "tasks/cancel"])
def test_an_unknown_id_is_invalid(wire, method):
    assert wire.ask(method, {"taskId": "nope"})["error"]["code"] == -32602


def test_a_tool_error_is_completed_rather_than_failed(wire):
    result = wire.result(wire.submit("say hello", cwd="/no/such/folder"))
    assert result["isError"] and "/no/such/folder is not a folder" in text(result)


def test_a_question_repeats_until_answered_and_lets_other_sessions_work(wire):
    task = 'agent_ask {"question": "Which?"}\nagent_ask {"question": "Sure?"}'
    id, keys = wire.submit(task, capabilities=ASKING), []
    for question, answer in (("Which?", "red"), ("Sure?", "yes")):
        requests = wire.reaches(id, "input_required")["inputRequests"]
        ((key, request),) = requests.items()
        assert (request["method"], request["params"]["message"]) == ("elicitation/create", question)
        assert text(wire.run("say meanwhile")) == "meanwhile"
        response = {"action": "accept", "content": {"answer": answer}}
        wire.ask("tasks/update", {"taskId": id, "inputResponses": {"stale": response}})
        assert wire.get(id)["inputRequests"] == requests
        wire.ask("tasks/update", {"taskId": id, "inputResponses": {key: response}})
        keys.append(key)
    assert text(wire.result(id)) == "red\nyes" and keys[0] != keys[1]


def test_whole_states_are_pushed_and_no_progress_is_sent(wire, held):
    id = wire.submit(held.task)
    wanted = {"notifications": {"taskIds": [id, "nope"]}}
    with wire.stream("subscriptions/listen", wanted) as messages:
        assert next(messages)["params"]["notifications"] == {"taskIds": [id]}
        held.release()
        *pushed, _ = messages
    assert {push["method"] for push in pushed} == {"notifications/tasks"}
    last, polled = pushed[-1]["params"], wire.get(id)
    assert all(last[key] == polled[key] for key in polled.keys() - {"_meta", "resultType"})
    assert text(last["result"]) == "let go"


def test_dropping_a_subscription_does_not_cancel(wire, held):
    id = wire.submit(held.task)
    with wire.stream("subscriptions/listen", {"notifications": {"taskIds": [id]}}) as messages:
        next(messages)
    wait_for(held.runs)
    held.release()
    assert text(wire.result(id)) == "let go"


def test_tasks_run_singly_in_order_while_requests_are_answered(wire, held, tmp_path):
    log, first = tmp_path / "order", wire.submit(held.task)
    (pid,) = wait_for(held.runs)
    ids = [wire.submit(f"$ echo in {n} >> {log}; echo out {n} >> {log}") for n in range(4)]
    assert wire.ask("tools/list")["result"]["tools"]
    assert wire.get(ids[2])["statusMessage"] == "queued behind 3"
    assert wire.cancel(ids[1]).keys() <= {"resultType", "_meta"}
    assert wire.get(ids[1])["status"] == "cancelled" and not log.exists()
    wire.cancel(first)
    assert "echo $$" in wire.reaches(first, "cancelled")["statusMessage"]
    assert not is_running(pid)
    wire.result(ids[-1])
    assert log.read_text().splitlines() == [f"{w} {n}" for n in (0, 2, 3) for w in ("in", "out")]


def test_cancelling_a_finished_task_keeps_its_result(wire):
    wire.result(id := wire.submit("say kept"))
    wire.cancel(id)
    assert text(wire.result(id)) == "kept"


def test_a_resend_runs_once(wire, held):
    mesh = {"requestId": unique()}
    assert wire.submit(held.task, mesh) == wire.submit(held.task, mesh)
    held.release()
    assert text(wire.run(held.task, mesh)) == text(wire.run(held.task, mesh)) == "let go"
    assert len(held.runs()) == 1


def test_a_cancelled_resend_stops_the_task_or_keeps_it_from_starting(wire, held):
    early, late = {"requestId": unique()}, {"requestId": unique()}
    wire.submit(held.task, early | {"cancelled": True})
    assert wire.get(wire.submit(held.task, early))["status"] == "cancelled"
    wire.submit(held.task, late)
    (pid,) = wait_for(held.runs)
    wire.reaches(wire.submit(held.task, late | {"cancelled": True}), "cancelled")
    assert held.runs() == [pid] and not is_running(pid)


@pytest.mark.parametrize("tool", ["python", "interactive_run"])
def test_a_cancel_ends_the_children_of_other_tools_too(wire, held, tool):
    command = held.step[2:]
    code = f"import subprocess; subprocess.run({command!r}, shell=True)"
    id = wire.submit(
        f"{tool} {json.dumps({'code': code} if tool == 'python' else {'command': command})}"
    )
    (pid,) = wait_for(held.runs)
    wire.cancel(id)
    wire.reaches(id, "cancelled")
    wait_for(lambda: not is_running(pid), 10)
