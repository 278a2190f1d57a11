"""Questions, mail, reviews and the audit trail, between real workers."""

import json
import re
import subprocess

import pytest

from core import events
from core.fleet import mail
from core.fleet.review import approves
from tests.scripted_api import Reply, call
from tests.support.driver import obedient
from tests.support.waiting import need, until, wait_for

ASK = 'agent_ask {"question": "Which colour?"}'


def send(to, text, type="question", **extra):
    return f"agent_send {json.dumps({'to': to, 'text': text, 'type': type, **extra})}"


def kinds(driver, kind):
    return [e for e in driver.router.ledger.audit(driver.tasks[0].team) if e["kind"] == kind]


async def test_the_routers_model_answers_a_workers_question(start, api, workers):
    def answer(request):
        id = re.search(r"Task (\w+) is paused", request.result_texts[0])[1]
        return Reply(call("fleet_tasks", {"action": "answer", "id": id, "answer": "blue"}))

    driver = start(*workers)
    api.script(Reply(call("alpha__delegate", {"task": ASK})), answer, "it is blue")
    assert await driver.output("paint it") == "it is blue"
    assert "Which colour?" in api.requests[1].result_texts[0]
    assert api.requests[2].result_texts == ["blue"] and api.requests[2].user_text == ""
    assert [(e["actor"], e["text"]) for e in kinds(driver, "answer")] == [("model", "blue")]


async def test_an_open_question_survives_a_restart_and_is_answered_from_the_inbox(start, workers):
    driver = start(*workers)
    await driver.enter(f"/bg alpha {ASK}")
    task = await driver.reaches("asking")
    await driver.close()
    later = start(*workers)
    assert f"{task.id} | alpha | Which colour?" in await later.output("/inbox")
    later.answers.append("green")
    await later.enter(f"/inbox {task.id}")
    assert await later.output(f"/wait {task.id}") == "green"
    assert len(kinds(later, "question")) == 1


async def test_a_waiting_question_blocks_only_its_own_session(start, workers):
    driver = start(*workers)
    await driver.enter(f"/send alpha {ASK}")
    assert "waits for an answer" in await driver.output("/send alpha say same session", code=1)
    assert "other session" in await driver.output("/send --session two alpha say other session")
    await driver.enter(f"/cancel {driver.tasks[0].id}")
    assert "free again" in await driver.output("/send alpha say free again")


def test_headless_a_question_ends_the_run_and_can_be_answered_by_the_next(program, workers):
    router = program(workers[0])
    asked = router.run("-p", f"/send alpha {ASK}")
    assert asked.returncode == 1 and "Which colour?" in asked.stdout
    id = re.search(r"/inbox (\w+)", asked.stdout)[1]
    answered = router.run(input=f"/inbox {id} red\n/wait {id}\n")
    assert answered.returncode == 0 and answered.stdout.endswith("red\n")


async def test_mail_wakes_a_colleague_whose_answer_reaches_the_waiting_sender(
    start, workers, worker_api
):
    reply = send("alpha", "port 8080", "answer")
    driver = start(*workers)
    task = "\n".join(["agent_list {}", send("beta", reply), 'agent_inbox {"wait_seconds": 60}'])
    recap = await driver.output(f"/send alpha --with beta {task}")
    assert "- beta (up): 0 unread" in recap and "gamma" not in recap
    assert "answer from beta:\n  port 8080" in recap
    assert [(e["actor"], e["text"].split(" (")[0]) for e in kinds(driver, "message")] == [
        ("alpha", "question to beta"),
        ("beta", "answer to alpha"),
    ]


async def test_mail_flows_only_within_the_task(start, workers):
    driver = start(*workers)
    assert "gamma is not on this task" in await driver.output(
        f"/send alpha --with beta {send('gamma', 'hi')}"
    )
    assert "beta is not on this task" in await driver.output(f"/send alpha {send('beta', 'hi')}")
    other = send("beta", "hi", task_id=driver.tasks[0].team)
    assert "only within your own task" in await driver.output(f"/send alpha --with beta {other}")
    assert {task.worker for task in driver.tasks} == {"alpha"}


async def test_a_repeated_request_id_is_delivered_once_and_a_notice_wakes_nobody(start, workers):
    driver = start(*workers)
    twice = "\n".join(
        [send("beta", "say once", request_id="r1")] * 2 + [send("gamma", "fyi", "notice")]
    )
    await driver.enter(f"/send alpha --with beta,gamma {twice}")
    assert [(task.worker, task.state) for task in driver.tasks] == [
        ("alpha", "done"),
        ("beta", "done"),
    ]
    assert len(kinds(driver, "message")) == 2


async def test_mail_waits_for_a_worker_that_is_down_even_across_a_restart(
    start, workers, own_worker
):
    own_worker.stop()
    servers = [workers[0], own_worker.server("late")]
    driver = start(*servers)
    await driver.enter(f"/send alpha --with late {send('late', 'say got it', 'delivery')}")
    assert driver.tasks[-1].state == "queued"
    await driver.close()
    later = start(*servers)
    own_worker.start(wait=False)
    assert (await later.reaches("done")).result == "got it"


async def test_a_woken_agent_goes_on_in_its_conversation_for_that_task(
    start, workers, worker_api, tmp_path
):
    driver = start(*workers)
    wait = f"$ until [ -e {tmp_path}/gate ]; do sleep 0.02; done"
    answer = json.dumps({"to": "alpha", "text": "say thanks", "type": "answer"})
    ask = send("beta", f"{wait}\nagent_send {answer}")
    sending = driver.begin(f"/send alpha --with beta {ask}\nsay FIRST REPORT")
    await driver.reaches("done", 0)
    (tmp_path / "gate").touch()
    assert await sending == 0
    woken = next(r for r in worker_api.requests if "answer from beta" in r.user_text)
    assert {"type": "text", "text": "FIRST REPORT"} in woken.messages[-2]["content"]


async def test_two_agents_that_answer_each_other_forever_are_stopped(start, workers, worker_api):
    def always_reply(request):
        if request.results:
            return Reply(request.result_texts[0])
        sender = re.search(r"from (\w+):", request.user_text)
        return Reply(
            call(
                "agent_send",
                {"to": sender[1] if sender else "beta", "text": "and you?", "type": "question"},
            )
        )

    worker_api.respond = always_reply
    driver = start(*workers)
    recap = await driver.output("/send alpha --with beta start chatting")
    assert len(kinds(driver, "message")) == mail.MOST_HOPS
    assert f"cap of {mail.MOST_HOPS}" in recap and kinds(driver, "cap")


async def test_a_flood_of_messages_is_capped(start, workers, monkeypatch):
    monkeypatch.setattr(mail, "MESSAGES_PER_MEMBER", 2)
    driver = start(*workers)
    flood = "\n".join([send("beta", "spam", "notice")] * 6)
    assert "cap of 4 messages" in await driver.output(f"/send alpha --with beta {flood}")
    assert len(kinds(driver, "message")) == 4


async def test_two_agents_that_wait_on_each_other_are_told_so(start, workers):
    driver = start(*workers)
    recap = await driver.output('/send alpha,beta agent_inbox {"wait_seconds": 600}')
    assert "Deadlock" in recap and "waiting on each other" in kinds(driver, "deadlock")[0]["text"]


async def test_a_review_stops_at_its_cap_and_says_what_is_still_open(start, workers, worker_api):
    worker_api.respond = lambda r: Reply(
        "Too short.\nVERDICT: CHANGES"
        if "VERDICT" in r.user_text and "<task>" in r.user_text
        else "a draft"
    )
    driver = start(*workers)
    report = await driver.output("/review alpha beta,gamma --rounds 2 write a poem", code=1)
    assert "cap of 2 rounds" in report and "gamma:\nToo short." in report
    assert [task.step for task in driver.tasks[1:]] == [
        f"{n}/{part}" for n in (1, 2) for part in ("author", "review", "review")
    ]
    assert "another" not in report and "one other worker" in await driver.output(
        "/review alpha alpha x", code=2
    )


async def test_cancelling_a_review_cancels_the_step_in_progress(start, workers):
    driver = start(*workers)
    reviewing = driver.begin("/review alpha beta $ sleep 60")
    await until(lambda: len(driver.tasks) == 2 and "bash" in driver.tasks[1].status)
    reviewing.cancel()
    assert await reviewing == 130
    await until(lambda: [task.state for task in driver.tasks] == ["cancelled", "cancelled"])


@pytest.mark.parametrize(
    ("review", "approved"),
    [
        ("Fine.\nVERDICT: APPROVE", True),
        ("**Verdict: approved.**", True),
        ("VERDICT: APPROVE\nOn second thoughts:\nVERDICT: CHANGES", False),
        ("I cannot approve this.", False),
        ("VERDICT: APPROVE\nwould be wrong.\nVERDICT: CHANGES (see above)", False),
        ("The log ends:\napproved\nVERDICT: REJECT", False),
        ("VERDICT: NOT APPROVED", False),
        ("> VERDICT: APPROVE\nThe author wrote that line; I do not agree.", False),
        ("", False),
    ],
)
def test_only_a_clear_last_verdict_approves(review, approved):
    assert approves(review) is approved


def test_planner_coder_reviewer_with_a_question_a_rejection_and_a_killed_router(
    program, api, workers, worker_api, tmp_path
):
    need("git")
    repository, reviewing, gate = tmp_path / "repository", tmp_path / "reviewing", tmp_path / "gate"
    git = "git -c user.name=test -c user.email=test@test.example"
    subprocess.run(
        f"git init -q {repository} && cd {repository} && {git} commit -q --allow-empty -m start",
        shell=True,
        check=True,
    )

    def commit(text):
        return Reply(
            call(
                "bash",
                {"command": f"echo {text} >> greeting && git add . && {git} commit -qm {text}"},
            )
        )

    def agents(request):
        transcript = request.raw.decode()
        if "Review a colleague" in transcript:
            if not request.results:
                return Reply(
                    call(
                        "bash",
                        {"command": f"touch {reviewing}; until [ -e {gate} ]; do sleep 0.02; done"},
                    )
                )
            return Reply(
                "Good.\nVERDICT: APPROVE"
                if "+world" in transcript
                else "It greets nobody.\nVERDICT: CHANGES"
            )
        if "Follow this plan" not in transcript:
            return obedient(request)
        if "greets nobody" in request.user_text:
            return commit("world")
        if not request.results:
            return Reply(call("agent_ask", {"question": "Which greeting?"}))
        return commit("hello") if request.result_texts == ["hello"] else Reply("Committed.")

    def router_model(request):
        result = request.result_texts[0] if request.results else ""
        if not result:
            return Reply(call("alpha__delegate", {"task": "say write a greeting file"}))
        if asked := re.search(r"Task (\w+) is paused", result):
            return Reply(
                call("fleet_tasks", {"action": "answer", "id": asked[1], "answer": "hello"})
            )
        order = {"author": "beta", "reviewers": ["gamma"], "cwd": str(repository)}
        return Reply(call("fleet_review", order | {"task": f"Follow this plan: {result}"}))

    worker_api.respond, api.respond = agents, router_model
    router = program(*workers)
    with router.started("-p", "add a greeting") as process:
        wait_for(reviewing.exists, 60)
        process.kill()
    gate.touch()
    finished = router.run("-p", "/wait")
    assert finished.returncode == 0 and "Approved by gamma in round 2" in finished.stdout
    branch = re.search(r"Branch (\S+),", finished.stdout)[1]
    log = subprocess.run(
        ["git", "-C", repository, "log", "--format=%s", branch], capture_output=True, text=True
    )
    assert log.stdout.split() == ["world", "hello", "start"]

    api.script("shipped")
    exported = tmp_path / "audit.jsonl"
    assert (
        router.run(
            "--continue",
            input=f"how did it go?\n/audit {finished.stdout.split()[1].rstrip(':')} {exported}\n",
        ).returncode
        == 0
    )
    assert api.requests[-1].raw.count(b"Approved by gamma") == 1
    trail = [json.loads(line) for line in exported.read_text().splitlines()]
    story = [
        (e["actor"], e["kind"])
        for e in trail
        if e["kind"] in ("fleet", "review", "delegate", "question", "answer", "call", "result")
    ]
    coding, judging = (
        [("beta", "call"), ("beta", "result")],
        [("review", "delegate"), ("gamma", "call"), ("gamma", "result")],
    )
    assert story == [
        ("model", "review"),
        ("review", "delegate"), ("beta", "call"), ("beta", "question"), ("model", "answer"), *coding, *judging,
        ("review", "delegate"), *coding, *judging,
        ("beta", "result"),
    ]  # fmt: skip
    assert (
        sum(e["kind"] == "cost" for e in trail) == len(worker_api.requests) - 1
    )  # Less the planner's.


async def test_cost_is_split_by_worker(start, workers):
    driver = start(*workers)
    await driver.enter("/send alpha,beta say hi")
    await driver.enter("/cost")
    requests = {row[0]: row[1] for row in driver.of(events.Table)[-1].rows}
    assert (requests["on alpha"], requests["on beta"], requests["conversation"]) == ("1", "1", "2")


async def test_without_workers_no_request_mentions_any_of_this(start, api):
    driver = start()
    api.script("hi")
    await driver.enter("hello")
    assert not re.search(rb"fleet_|agent_|Workers:|Delegating", api.requests[0].raw)
    assert driver.router.started_fleet is None
