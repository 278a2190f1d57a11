"""Prompt caching, accounted for by prefix."""

import json
import time
from typing import NamedTuple

from .errors import require
from .signatures import digest

LOOKBACK = 20
SLOTS = 4
SECONDS = {"5m": 300, "1h": 3600}


def canonical(block):
    """A block as it is compared: key order and cache marks make no difference."""
    return json.dumps({k: v for k, v in block.items() if k != "cache_control"}, sort_keys=True)


def count_tokens(text):
    return len(text) // 4 + 1


class Prefix(NamedTuple):
    """The prompt up to some block."""

    key: str
    tokens: int = 0
    last_kind: str = ""
    positions: tuple = ()  # (key, tokens) of each place that a breakpoint here looks back to.
    breakpoints: tuple = ()  # (ttl, positions) of each mark so far.

    def extended(self, kind, text, tokens):
        key, total = digest(self.key, text), self.tokens + tokens
        continues_run = kind == self.last_kind and kind in ("tool_use", "tool_result")
        earlier = self.positions[:-1] if continues_run else self.positions[-LOOKBACK:]
        return Prefix(key, total, kind, (*earlier, (key, total)), self.breakpoints)

    def marked(self, cache_control):
        if not cache_control:
            return self
        mark = (cache_control.get("ttl", "5m"), self.positions)
        return self._replace(breakpoints=(*self.breakpoints, mark))


def check_breakpoints(prefix):
    ttls = [ttl for ttl, _ in prefix.breakpoints]
    require(set(ttls) <= SECONDS.keys(), "cache_control.ttl: Input should be '5m' or '1h'")
    require(
        len(ttls) <= SLOTS,
        f"A maximum of {SLOTS} blocks with cache_control may be provided. Found {len(ttls)}.",
    )
    require(
        ttls == sorted(ttls, key=SECONDS.get, reverse=True),
        "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block",
    )


class Cache:
    def __init__(self):
        self._expiries = {}

    def charge(self, prefix, model):
        """Read the longest stored prefix, store each breakpoint, and return the usage."""
        now = time.monotonic()
        hits = [
            tokens
            for _, positions in prefix.breakpoints
            for key, tokens in positions
            if self._expiries.get(key, 0) > now
        ]
        read = covered = max(hits, default=0)
        written = dict.fromkeys(SECONDS, 0)
        for ttl, positions in prefix.breakpoints:
            key, tokens = positions[-1]
            if tokens >= model.min_cached_tokens:
                self._expiries[key] = now + SECONDS[ttl]
                written[ttl] += max(tokens - covered, 0)
                covered = max(covered, tokens)
        return {
            "input_tokens": prefix.tokens - covered,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": covered - read,
            "cache_creation": {f"ephemeral_{ttl}_input_tokens": n for ttl, n in written.items()},
        }
