"""Accepts or refuses a request, and works out its usage."""

from collections import deque
from typing import NamedTuple

from .cache import Cache
from .errors import invalid, require
from .history import History
from .models import find_model
from .parameters import check_parameters

REMEMBERED_CONVERSATIONS = 8


class Reading(NamedTuple):
    """An accepted request, kept so that only what its successor adds has to be checked."""

    settings: tuple
    messages: list
    histories: list  # Before any message, then after each.

    def shared_length(self, settings, messages):
        if settings != self.settings:
            return 0
        pairs = enumerate(zip(self.messages, messages, strict=False))
        shortest = min(len(self.messages), len(messages))
        return next((index for index, (old, new) in pairs if old != new), shortest)


class Validator:
    def __init__(self):
        self.paused = set()  # The bindings of requests that were answered with pause_turn.
        self._cache = Cache()
        self._readings = deque(maxlen=REMEMBERED_CONVERSATIONS)

    def accept(self, request, context_window, rejected_tool_types):
        """Set the request's usage and return its History, or raise HttpError."""
        try:
            model = find_model(request.body["model"])
            check_parameters(request, model, rejected_tool_types)
            history = self._read(request)
            prefix = history.check_end(request, self.paused, context_window)
        except KeyError as error:
            raise invalid(f"{error.args[0]}: Field required") from error
        except (TypeError, AttributeError) as error:
            raise invalid(f"a field has the wrong type: {error}") from error
        request.usage = self._cache.charge(prefix, model)
        return history

    def _read(self, request):
        messages = request.messages
        settings = (request.betas, request.body | {"messages": None})
        shared, earlier = max(
            ((reading.shared_length(settings, messages), reading) for reading in self._readings),
            key=lambda match: match[0],
            default=(0, None),
        )
        histories = earlier.histories[: shared + 1] if shared else [History(request)]
        for message in messages[shared:]:
            histories.append(histories[-1].after(message))
        ids = [id for history in histories for id in history.call_ids]
        require(len(set(ids)) == len(ids), "messages: `tool_use` ids must be unique")
        if shared:
            self._readings = deque(
                (reading for reading in self._readings if reading is not earlier),
                REMEMBERED_CONVERSATIONS,
            )
        self._readings.append(Reading(settings, messages, histories))
        return histories[-1]
