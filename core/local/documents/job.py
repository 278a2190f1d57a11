"""What the steps of one conversion share."""

from dataclasses import dataclass, field
from pathlib import Path

from core.toolspec import Call

STEP_SECONDS = 300


@dataclass
class Job:
    call: Call
    source: Path  # As the user has it: relative images start from its folder.
    scratch: Path
    reference: Path | None
    notes: list[str] = field(default_factory=list)
