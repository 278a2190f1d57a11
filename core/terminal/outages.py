"""Workers that go down or come up together are told of in one notice."""

import re

from core import events

CHANGE = re.compile(r"(?P<worker>\S+) is (?P<state>down|up)(?P<reason>: .*|\.)", re.DOTALL)
NAMES_SHOWN = 6


class Outages:
    def __init__(self) -> None:
        self._alike: dict[tuple[str, str], dict[str, events.Notice]] = {}

    def __bool__(self) -> bool:
        return bool(self._alike)

    def hold(self, event: events.Event) -> bool:
        """Whether `event` is a worker's change of state, which is then kept for `take`."""
        if not isinstance(event, events.Notice) or not (change := CHANGE.fullmatch(event.text)):
            return False
        alike = self._alike.setdefault((change["state"], change["reason"]), {})
        alike[change["worker"]] = event
        return True

    def holds_news_of(self, event: events.Event) -> bool:
        """Whether `event` is about a worker with a notice held, which must be shown first."""
        worker = event.text.partition(" ")[0] if isinstance(event, events.Notice) else None
        return any(worker in notices for notices in self._alike.values())

    def take(self) -> list[events.Notice]:
        alike, self._alike = self._alike, {}
        return [_merged(notices, *change) for change, notices in alike.items()]


def _merged(notices: dict[str, events.Notice], state: str, reason: str) -> events.Notice:
    first, *others = notices.values()
    if not others:
        return first
    names = ", ".join(list(notices)[:NAMES_SHOWN])
    if len(notices) > NAMES_SHOWN:
        names += f" and {len(notices) - NAMES_SHOWN} more (see /workers)"
    return events.Notice(f"{names} are {state}{reason}", first.level)
