"""How far a copy has come, as a line of text."""

import time
from collections import deque
from dataclasses import dataclass, field

BAR_WIDTH = 16
RATE_SAMPLES = 12


def amount(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.{int(unit != 'B' and size < 99.95)}f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


@dataclass
class Progress:
    stage: str = "connecting"  # Shown in place of the bar, unless it is empty.
    waiting_for: str = ""
    began_writing: bool = False
    total_bytes: int = 0
    total_files: int = 0
    sent: int = 0
    resumed: int = 0
    files: int = 0
    _samples: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=RATE_SAMPLES))

    def line(self) -> str:
        self._samples.append((now := time.monotonic(), self.sent))
        if self.stage and not self.waiting_for:
            return self.stage
        done, (then, sent_then) = self.sent + self.resumed, self._samples[0]
        # A file counts for something besides its bytes, so that empty ones move the bar too.
        share = (done + self.files) / max(self.total_bytes + self.total_files, 1)
        bar = ("█" * int(share * BAR_WIDTH)).ljust(BAR_WIDTH, "░")
        parts = [f"{bar} {int(share * 100)}%", f"{amount(done)} of {amount(self.total_bytes)}"]
        if self.waiting_for:
            parts.append(f"waiting for {self.waiting_for}")
        elif done and done == self.total_bytes:
            parts.append("checking")
        elif now > then:
            parts.append(f"{amount((self.sent - sent_then) / (now - then))}/s")
        if self.total_files > 1:
            parts.append(f"{self.files:,} of {self.total_files:,} files")
        return "  ".join(parts)
