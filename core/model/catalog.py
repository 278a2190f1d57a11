"""What each model accepts. A Claude model that is not listed gets the newest rules."""

import re
from dataclasses import dataclass, replace
from typing import Literal

COMPUTER_TOOLSET = "computer_toolset_20260801"


@dataclass(frozen=True)
class Model:
    # always: adaptive unless told otherwise. optional: adaptive on request. budget: the old kind.
    thinking: Literal["always", "optional", "budget", "none"] = "always"
    deep_effort: str | None = "xhigh"
    computer: str = COMPUTER_TOOLSET
    window: int | None = 1_000_000
    max_output: int = 128_000
    compaction: bool = True
    priced_cache: bool = True


_CLAUDE_4_7 = Model("optional", computer="computer_20251124")
_CLAUDE_4_6 = replace(_CLAUDE_4_7, deep_effort="max")
_CLAUDE_4_5 = Model("budget", None, "computer_20250124", 200_000, 64_000, compaction=False)
_EXCEPTIONS = {
    "opus-4-8": Model("optional"),
    "opus-4-7": _CLAUDE_4_7,
    "opus-4-6": _CLAUDE_4_6,
    "sonnet-4-6": _CLAUDE_4_6,
    "opus-4-5": replace(_CLAUDE_4_5, computer="computer_20251124"),
    "sonnet-4-5": _CLAUDE_4_5,
    "haiku-4-5": _CLAUDE_4_5,
}
_NOT_CLAUDE = Model(
    "none", None, window=None, max_output=8192, compaction=False, priced_cache=False
)


def describe(model_id: str) -> Model:
    match = re.search(r"claude-([a-z]+(?:-\d{1,2}\b)*)", model_id)
    return _EXCEPTIONS.get(match[1], Model()) if match else _NOT_CLAUDE
