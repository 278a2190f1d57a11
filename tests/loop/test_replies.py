"""Every way that a reply can end, fail or be interrupted."""

import io
import os
import threading
from dataclasses import replace

import pytest
from PIL import Image as Pillow

from core import events, prompts
from core.model.reply import Reply as Assembled
from core.toolspec import FLEET, Image, Result, Tool
from tests.loop.rig import bash, blocks, here, images, there, words
from tests.scripted_api import (
    HttpError,
    Reply,
    call,
    computer_call,
    fetch_result,
    gate,
    search_result,
    server_call,
    server_error,
    text,
)
from tests.support.waiting import until

OVERLOADED = HttpError(529, "overloaded_error", "Overloaded")
SEARCH = server_call("web_search", {"query": "tea"}, "s1")
FOUND = search_result("s1", [("Tea", "https://tea.example"), ("Leaf", "https://leaf.example")])


def once_started(rig):
    """A gate that opens when a call has begun."""
    started = threading.Event()
    rig.on_call = lambda label: started.set()
    return gate(started)


@pytest.mark.parametrize("reason", ["end_turn", "stop_sequence"])
async def test_an_empty_reply_ends_the_turn_and_is_not_stored(api, rig, reason):
    api.script(Reply(" \n", stop_reason=reason), "Next.")
    assert (await rig.begin()).status == "done"
    assert (await rig.begin()).answer == "Next."
    assert [message["role"] for message in api.requests[-1].messages] == ["user", "user"]


async def test_text_cut_by_max_tokens_is_continued_into_one_answer(api, rig):
    api.script(Reply("One, tw", stop_reason="max_tokens"), "o, three.")
    assert (await rig.begin()).answer == "One, two, three."
    assert api.requests[1].body["max_tokens"] > api.requests[0].body["max_tokens"]


async def test_a_create_cut_by_max_tokens_never_runs_and_retries_are_bounded(api, start, tmp_path):
    (tmp_path / "f").write_bytes(b"precious")
    create = {"command": "create", "path": "f", "file_text": "new " * 50}
    cut = Reply(call("str_replace_based_edit_tool", create), stop_reason="max_tokens")
    router = start()
    api.script(cut, "Recovered.")
    assert (await router.output("write it")).endswith("Recovered.")
    assert api.requests[1].user_text.endswith(prompts.CALL_CUT_OFF)
    api.respond = cut
    assert "4 replies in a row ended with max_tokens" in await router.output("again", 1)
    assert (tmp_path / "f").read_bytes() == b"precious"
    assert not router.of(events.CallStarted)


async def test_a_refusal_cancels_what_had_started_and_does_not_poison_later_turns(api, rig):
    details = {"category": "cyber", "explanation": "Not that."}
    calls = here("local"), there("far", hang=True), text("Partial")
    api.script(
        Reply(*calls, once_started(rig), stop_reason="refusal", stop_details=details), "Fine."
    )
    ending = await rig.begin("the refused words")
    assert (ending.status, ending.answer) == ("failed", "")
    assert "cyber: Not that." in ending.reason
    assert rig.ran == ["far"]
    assert "had started: far__work" in rig.notices[0]
    assert rig.of(events.ReplyEnded)[0].discarded
    assert (await rig.begin()).answer == "Fine."
    assert "refused words" not in words(api.requests[-1])
    assert "Partial" not in words(api.requests[-1])
    assert api.requests[-1].result_texts[0].startswith("Cancelled part-way")


@pytest.mark.parametrize("reason", ["schema_enforcement_failed", "server_timeout", "brand_new"])
async def test_a_reply_that_stops_for_another_reason_runs_nothing(api, rig, reason):
    api.script(Reply("Bad.", here("a"), stop_reason=reason), "Good.")
    assert (await rig.begin()).answer == "Good."
    assert rig.ran == []
    assert api.requests[1].messages == api.requests[0].messages


async def test_pause_turn_resends_with_the_same_tools_and_no_user_message(api, rig):
    rig.on_event = lambda event: rig.tools.pop() if isinstance(event, events.Usage) else None
    api.script(Reply(SEARCH, stop_reason="pause_turn"), Reply(FOUND, "Found."))
    assert (await rig.begin()).answer == "Found."
    assert api.requests[1].messages[-1]["role"] == "assistant"
    assert api.requests[1].tools == api.requests[0].tools


async def test_a_cancel_after_pause_turn_sends_no_unpaired_block(api, rig):
    api.script(Reply("Looking.", SEARCH, stop_reason="pause_turn"), Reply(fault="hang"), "Fine.")
    turn = rig.begin()
    await until(lambda: len(api.requests) == 2)
    turn.cancel()
    assert (await turn).status == "interrupted"
    assert (await rig.begin("Something else.")).answer == "Fine."
    assert blocks(api.requests[-1], "server_tool_use") == []


@pytest.mark.parametrize("fault", ["cut", "overloaded", "eof"])
async def test_a_stream_that_fails_after_a_whole_call_runs_it_once(api, rig, fault):
    calls = here("local"), there("far"), text("More")
    api.script(Reply(*calls, once_started(rig), fault=fault), Reply(here("local")), "Done.")
    assert (await rig.begin()).answer == "Done."
    assert rig.ran == ["far", "local"]
    assert [result[:11] for result in api.requests[1].result_texts] == ["Not started", "did far"]


async def test_passing_failures_are_retried_and_obey_retry_after(api, rig):
    limited = HttpError(429, "rate_limit_error", "Slow down", {"retry-after": "0.2"})
    api.script(OVERLOADED, Reply("Half", fault="cut"), limited, "Whole.")
    assert (await rig.begin()).answer == "Whole."
    assert api.requests[3].received_at - api.requests[2].received_at >= 0.2
    assert len({request.raw for request in api.requests}) == 1
    assert sum(event.discarded for event in rig.of(events.ReplyEnded)) == 1


@pytest.mark.parametrize(
    ("error", "requests", "reason"),
    [
        (OVERLOADED, 6, "Gave up after 6 attempts"),
        (HttpError(429, "rate_limit_error", "No", {"retry-after": "9000"}), 1, "wait of 9000 s"),
        (HttpError(401, "authentication_error", "bad key"), 1, "Check ANTHROPIC_API_KEY"),
        (HttpError(404, "not_found_error", "model: x"), 1, "/model lists them"),
        (HttpError(400, "invalid_request_error", "credit is too low"), 1, "credit is too low"),
    ],
)
async def test_a_lasting_failure_names_its_cause_and_loses_nothing(
    api, rig, error, requests, reason
):
    api.respond = error
    assert reason in (await rig.begin("first")).reason
    assert len(api.requests) == requests
    api.script("Back.")
    assert (await rig.begin("second")).answer == "Back."
    assert api.requests[-1].user_text == "first\nsecond"


async def test_a_turn_stops_unfinished_after_75_requests_and_can_go_on(api, rig):
    api.respond = Reply(here("again"))
    ending = await rig.begin()
    assert ending.status == "failed"
    assert "unfinished after 75" in ending.reason
    assert len(api.requests) == len(rig.ran) == 75
    api.script("Done.")
    assert (await rig.begin()).answer == "Done."


async def test_a_cancel_during_the_second_of_three_calls_gives_three_results(api, start, tmp_path):
    router = start()
    slow = bash("echo so far; touch begun; sleep 60")
    api.script(Reply(bash("echo one"), slow, bash("touch third")), "Next.")
    turn = router.begin("go")
    await until((tmp_path / "begun").exists)
    turn.cancel()
    assert await turn == 130
    assert await router.output("and now") == "Next."
    done, stopped, not_started = api.requests[-1].result_texts
    assert "one" in done
    assert stopped.startswith("Cancelled part-way")
    assert stopped.rstrip().endswith("so far")
    assert not_started.startswith("Not started")
    assert not (tmp_path / "third").exists()


async def test_text_that_was_shown_before_a_cancel_stays_in_history(api, rig):
    api.script(Reply("I was saying", fault="hang"), "Next.")
    turn = rig.begin()
    await until(lambda: "".join(event.text for event in rig.of(events.Text)) == "I was saying")
    turn.cancel()
    assert (await turn).answer == "I was saying"
    await rig.begin()
    assert "I was saying" in words(api.requests[-1])


async def test_calls_that_cannot_run_get_errors_that_the_api_accepts(api, rig):
    deep = {}
    for _ in range(150):
        deep = {"in": deep}
    odd = [call("wrok"), call("no such/tool"), here("a", n=float("nan")), here("b", n=deep)]
    api.script(Reply(*odd, here("c", text="", outcome="failed")), "Done.")
    assert (await rig.begin()).answer == "Done."
    assert rig.ran == ["c"]
    assert all(result["is_error"] for result in api.requests[1].results)
    assert "Did you mean work?" in api.requests[1].result_texts[0]


async def test_a_copy_keeps_its_place_among_local_calls_and_overlaps_other_copies(api, rig):
    rig.tools.append(replace(rig.tools[0], name="fleet_copy", machine=FLEET))
    copies = [call("fleet_copy", {"label": label, "hang": True}) for label in ("up", "down")]
    api.script(Reply(here("write"), *copies, here("read"), there("far")), "Done.")
    turn = rig.begin()
    await until(lambda: len(rig.ran) >= 4)
    assert [label for label in rig.ran if label != "far"] == ["write", "up", "down"]
    rig.release.set()
    assert (await turn).answer == "Done."
    assert rig.ran[-1] == "read"


async def test_computer_actions_after_a_failed_one_are_not_executed(api, rig):
    failing = computer_call("left_click", {"outcome": "failed"})
    api.script(Reply(failing, computer_call("screenshot"), here("other")), "Done.")
    await rig.begin()
    assert rig.ran == ["left_click", "other"]
    skipped = api.requests[1].result_texts[1]
    assert skipped == "Not executed: an earlier computer action in this turn failed."


async def test_lone_surrogates_are_sent_and_stored_as_escapes(api, start, tmp_path):
    (tmp_path / os.fsdecode(b"bad\xff.txt")).touch()
    view = call("str_replace_based_edit_tool", {"command": "view", "path": "."})
    router = start()
    api.script(Reply("Half \ud83c", view, call("trash", {"paths": ["\ud83c"]})), "Done.", "Again.")
    assert await router.output("typed \udcff") == "Done."
    assert "bad\\" in api.requests[1].result_texts[0]
    await router.close()
    router = start(resume="")
    assert await router.output("more") == "Again."
    await router.output("/export out.md")
    assert "Half \\ud83c" in (tmp_path / "out.md").read_text()


async def test_a_tall_image_and_many_more_stay_within_the_limits(api, rig):
    rig.conversation.choose_model("claude-haiku-4-5")  # It takes only 100.
    many = [Reply(here("many", images=[[40, 40]] * 21))] * 6
    api.script(Reply(here("tall", images=[[600, 4000]])), *many, "Done.")
    assert (await rig.begin()).answer == "Done."
    assert [len(images(request)) for request in api.requests] == [0, 1, 21, 41, 61, 40, 60, 80]
    assert "at most 20. It is saved as" in api.requests[2].result_texts[0]


async def test_large_images_never_pass_the_size_of_a_request(api, rig):
    file = io.BytesIO()
    Pillow.frombytes("RGB", (800, 800), os.urandom(800 * 800 * 3)).save(file, "PNG")

    async def photos(call, arguments):
        return Result(images=(Image(file.getvalue()),) * 14 + (Image(file.getvalue()[:999]),))

    rig.tools.append(Tool("photos", "", {"type": "object"}, photos))
    api.script(Reply(call("photos")), "Done.")
    assert (await rig.begin()).answer == "Done."
    assert len(images(api.requests[1])) == 3
    assert "not in a format that can be read" in api.requests[1].result_texts[0]


async def test_an_image_that_the_api_turns_down_is_left_out(api, rig):
    refused = HttpError(400, "invalid_request_error", "Could not process image")
    api.script(Reply(computer_call("screenshot")), refused, "Done.")
    assert (await rig.begin()).answer == "Done."
    assert [len(images(request)) for request in api.requests] == [0, 1, 0]


async def test_a_search_shows_while_it_runs_and_its_sources_afterwards(api, rig):
    shown = threading.Event()
    rig.on_event = lambda event: isinstance(event, events.CallStarted) and shown.set()
    citation = {"type": "web_search_result_location", "url": "https://tea.example", "title": "Tea"}
    fetch = server_call("web_fetch", {"url": "https://pot.example"}, "f1")
    cited = text("Tea is hot", citations=[citation])
    page = fetch_result("f1", "https://pot.example", "A pot.")
    failed = server_call("web_search", {}, "s2"), server_error("s2", "web_search", "unavailable")
    api.script(Reply(SEARCH, gate(shown), FOUND, fetch, page, *failed, cited, "."), "Ok.")
    assert (await rig.begin()).answer == "Tea is hot."
    (sources,) = rig.of(events.Sources)
    assert sources.titles_by_url == {"https://pot.example": "", "https://tea.example": "Tea"}
    assert [event.outcome for event in rig.of(events.CallFinished)] == ["done", "done", "failed"]
    await rig.begin()
    assert blocks(api.requests[1], "text")[1]["citations"] == [citation]
    assert b'"encrypted_content":"opaque"' in api.requests[1].raw


def test_searches_do_not_multiply_the_size_of_the_context():
    reply, usage = Assembled(), {"input_tokens": 10, "cache_read_input_tokens": 400_000}
    result = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []}
    summed = {"cache_read_input_tokens": 1_200_000, "output_tokens": 90}
    reply.take({"type": "message_start", "message": {"usage": usage}})
    reply.take({"type": "content_block_start", "content_block": result})
    reply.take({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": summed})
    assert reply.usage("m").cache_read == 1_200_000
    assert 400_100 < reply.context_tokens < 400_200
