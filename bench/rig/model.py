"""The scripted model, in a form that any client can use."""

import threading
from collections import deque

from bench.rig.console import MARK, PATIENCE, GaveUp
from tests.scripted_api import ScriptedApi

DONE = f"Done {MARK}"
SENTENCE = "The worker finished the build and reported no errors at all. "


def prose(size):
    """About `size` characters of Markdown."""
    section = (
        f"## Step\n\n{SENTENCE * 4}\n\n- **one** `item`\n- another\n\n```python\nx = 1\n```\n\n"
    )
    return section * (size // len(section))


class Play:
    """Replies still to give, and the requests that have had theirs."""

    def __init__(self, replies):
        self.replies = deque(replies)
        self.requests = []
        self.over = threading.Event()

    def wait(self, timeout=PATIENCE):
        if not self.over.wait(timeout):
            raise GaveUp(f"{len(self.replies)} more requests", timeout)
        return self.requests


class Model(ScriptedApi):
    def __init__(self):
        super().__init__(strict=False)
        self.keep_requests = False
        self.respond = self._next
        self.otherwise = lambda request: DONE
        self.play()

    def play(self, *replies):
        self._play = Play(replies)
        return self._play

    def _next(self, request):
        play = self._play
        if not request.tools:  # A client's side request, such as for a title.
            return "Untitled"
        if not play.replies:
            return self.otherwise(request)
        play.requests.append(request)
        reply = play.replies.popleft()
        if not play.replies:
            play.over.set()
        return reply


def check_results(request, expected, count=1):
    """A time counts only if the calls did their work."""
    texts = request.result_texts
    failed = any(result.get("is_error") for result in request.results)
    found = sum(expected in text for text in texts)
    assert found == count and not failed, f"Wanted {count} of {expected!r}: {str(texts)[:600]}"
