"""Speech in and out, on this machine's speaker and microphone.

Piper and faster-whisper each run in a child process (`engines`), which keeps its model loaded.
"""

from core.local.voice.listening import listen, transcribe
from core.local.voice.speaking import Narrator, speak
from core.toolspec import Tool

TOOLS: list[Tool] = [speak, listen]

__all__ = ["TOOLS", "Narrator", "listen", "speak", "transcribe"]
