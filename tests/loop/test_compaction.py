"""No dead end at the context limit."""

import re
from pathlib import Path

import pytest

from core.store import archive
from tests.loop.rig import blocks, here, words
from tests.scripted_api import HttpError, Reply, thinking
from tests.support.waiting import until

BOTH_WAYS = pytest.mark.parametrize("model", ["claude-sonnet-5-5", "claude-haiku-4-5"])


def summarising(steps):
    """A model that writes a summary when asked for one, and else gives the next of `steps`."""
    steps = iter(steps)
    return lambda request: next(steps) if request.tools else "A summary of it all."


@BOTH_WAYS
async def test_compact_replaces_the_history_and_keeps_the_transcript(api, start, tmp_path, model):
    router = start(claude={"model": model})
    assert "nothing to compact" in await router.output("/compact", 1)
    api.respond = summarising([Reply(thinking("Hm."), "Noted."), "Next."])
    await router.output("The early words.")
    assert "Compacted" in await router.output("/compact")
    assert ("compaction" in api.requests[1].body) == ("sonnet" in model)
    assert b"The early words." in api.requests[1].raw
    await router.close()
    router = start(resume="", claude={"model": model})
    assert await router.output("Later words.") == "Next."
    assert b"A summary of" in api.requests[2].raw
    assert b"early words" not in api.requests[2].raw
    await router.output("/export all.md")
    assert re.search("(?s)early words.*A summary.*Later words", (tmp_path / "all.md").read_text())


@BOTH_WAYS
async def test_a_full_window_is_compacted_mid_turn_keeping_the_request_and_open_work(
    api, rig, rejections, model
):
    api.context_window = 30_000
    rig.conversation.choose_model(model)
    big = (Reply(thinking("Hm."), here(f"s{n}", text="word ", times=1500)) for n in range(45))
    api.respond = summarising([*big, "Done."])
    assert (await rig.begin("Count the stock.")).answer == "Done."
    assert rig.ran == [f"s{n}" for n in range(45)]
    assert 3 <= sum("Compacted" in notice for notice in rig.notices) <= 4
    assert "Count the stock." in words(api.requests[-1])
    assert "Task t1 is still open." in words(api.requests[-1])
    # Only the first overflow is a surprise: its error names the window.
    assert len(rejections()) == 1
    transcript = archive.transcript(rig.db, rig.conversation.id)
    assert sum(entry.kind == "results" for entry in transcript) == 45


async def test_a_reply_that_runs_into_the_window_is_asked_for_again_after_compaction(api, rig):
    api.script(Reply(here("cut"), stop_reason="model_context_window_exceeded"), "Done.")
    assert (await rig.begin()).answer == "Done."
    assert rig.ran == []
    assert blocks(api.requests[-1], "compaction")


async def test_without_auto_compact_an_overflow_names_its_cause_and_the_way_out(
    api, start, rejections
):
    api.context_window = 20_000
    router = start(router={"auto_compact": False})
    api.respond = summarising(["Back."])
    said = await router.output("word " * 30_000, 1)
    assert re.search("prompt is too long.*/compact.*/clear", said)
    assert api.requests == []
    await router.output("/compact")
    assert await router.output("Go on.") == "Back."
    assert all("too long" in rejection for rejection in rejections())


async def test_one_message_larger_than_the_window_is_read_in_pieces_and_saved(api, rig, rejections):
    api.context_window = 20_000
    message = " ".join(f"item{n}" for n in range(30_000))
    api.respond = summarising(["Done."])
    assert (await rig.begin(message)).answer == "Done."
    pieces = [re.search("(?s)<conversation>\n(.*)\n</conv", r.user_text) for r in api.requests[:-1]]
    assert message in "".join(piece[1] for piece in pieces)
    saved = re.search(r"all of it is in (\S+)\]", api.requests[-1].user_text)[1]
    assert Path(saved).read_text() == message
    assert len(rejections()) == 1


async def test_compact_mends_a_history_that_the_api_rejects(api, rig, rejections):
    api.respond = summarising(["One.", "Two."])
    await rig.begin()
    rig.conversation.add_reply([{"type": "block_from_the_future"}])
    assert "/compact" in (await rig.begin()).reason
    await rig.turn().compact(mid_turn=False)
    assert (await rig.begin()).answer == "Two."
    assert len(rejections()) == 2


async def test_a_signed_summary_becomes_text_for_a_model_that_cannot_read_it(api, rig):
    api.script("One.", "Two.")
    await rig.begin()
    await rig.turn().compact(mid_turn=False)
    rig.conversation.choose_model("claude-haiku-4-5")
    await rig.begin()
    assert "A summary of 2 messages." in api.requests[-1].user_text


async def test_refused_words_are_left_out_of_a_written_summary(api, rig):
    rig.conversation.choose_model("claude-haiku-4-5")
    api.respond = summarising(["One.", Reply(stop_reason="refusal")])
    await rig.begin("allowed words")
    await rig.begin("refused words")
    await rig.turn().compact(mid_turn=False)
    assert "allowed words" in api.requests[-1].user_text
    assert "refused words" not in api.requests[-1].user_text


@pytest.mark.parametrize("ending", [HttpError(529, "overloaded_error", "No"), Reply(fault="hang")])
async def test_a_compaction_that_fails_or_is_cancelled_changes_nothing(api, start, ending):
    router = start()
    api.summarize = ending
    api.script("One.", "Two.")
    await router.output("The early words.")
    compacting = router.begin("/compact")
    if isinstance(ending, Reply):
        await until(lambda: len(api.requests) == 2)
        compacting.cancel()
    assert await compacting == (130 if isinstance(ending, Reply) else 1)
    await router.output("Go on.")
    assert "The early words." in words(api.requests[-1])
