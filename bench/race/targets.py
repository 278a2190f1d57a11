"""What the router has to reach. A limit is worked out from the other figures of the same row."""

from collections.abc import Callable
from typing import NamedTuple

PEERS = ("claude-code", "fast-agent")


class Target(NamedTuple):
    text: str
    limit: Callable  # Raises KeyError if a figure that it needs was not measured.


def at_most(limit, unit=""):
    return Target(f"≤ {limit} {unit}".strip(), lambda figures: limit)


def times(factor, name):
    return Target(f"≤ {factor}× {name}", lambda figures: factor * figures[name])


def times_best_peer(factor):
    return Target(
        f"≤ {factor}× best peer", lambda figures: factor * min(map(figures.__getitem__, PEERS))
    )


def above_floor(margin, unit):
    return Target(f"≤ floor + {margin} {unit}", lambda figures: figures["floor"] + margin)
