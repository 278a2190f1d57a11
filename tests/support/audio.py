"""A private PulseAudio whose speaker is wired to its microphone. Import the `audio` fixture."""

import contextlib
import functools
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from tests.support.speech_models import VOICE, WHISPER
from tests.support.waiting import need, wait_for

RATE = 16_000
# Naming these two alone keeps the tests off any real sound card.
ALSA_CONFIG = "pcm.default { type pulse }\npcm.pulse { type pulse }\n"


def words(text):
    return " ".join(re.findall(r"\w+", text.lower()))


@functools.cache
def piper_voice():
    from piper import PiperVoice

    return PiperVoice.load(VOICE)


@functools.cache
def whisper_model():
    from faster_whisper import WhisperModel

    return WhisperModel(str(WHISPER), device="cpu", compute_type="int8")


@functools.cache
def synthesised(text):
    from piper import SynthesisConfig

    chunks = piper_voice().synthesize(text, SynthesisConfig(noise_scale=0, noise_w_scale=0))
    return b"".join(chunk.audio_int16_bytes for chunk in chunks)


class Recording:
    def __init__(self, path):
        self._path = path

    def samples(self):
        import numpy

        return numpy.fromfile(self._path, "float32")

    def seconds(self):
        return self._path.stat().st_size / 4 / RATE

    def has_sound(self):
        return bool((abs(self.samples()) > 0.05).any())

    def words(self):
        segments, _ = whisper_model().transcribe(self.samples(), language="en", vad_filter=True)
        return words(" ".join(segment.text for segment in segments))


class Audio:
    """The sinks are `room` (the default) and `headset`; the sources are their `.monitor`s."""

    def __init__(self, folder):
        self.folder = folder
        self.voice = folder / VOICE.name
        self.environment = {
            "PULSE_SERVER": f"unix:{folder}/socket",
            "ALSA_CONFIG_PATH": str(folder / "alsa.conf"),
            "ORT_DISABLE_TELEMETRY": "1",
        }
        (folder / "alsa.conf").write_text(ALSA_CONFIG)
        # Without its random noise, the voice says a sentence the same way every time.
        settings = json.loads(Path(f"{VOICE}.json").read_text())
        settings["inference"] |= {"noise_scale": 0, "noise_w": 0}
        Path(f"{self.voice}.json").write_text(json.dumps(settings))
        self.voice.symlink_to(VOICE)

    def config(self, speak="", listen=""):
        """Both sections of config.toml, with further lines for each."""
        return (
            f'[speak]\nvoice_model = "{self.voice}"\n{speak}\n'
            f'[listen]\ndevice = "default"\nmodel_size = "{WHISPER}"\n{listen}\n'
        )

    def streams(self, kind):
        """How many programs are playing ("sink-inputs") or recording ("source-outputs")."""
        return len(subprocess.check_output(["pactl", "list", "short", kind]).splitlines())

    @contextlib.contextmanager
    def recording(self, sink="room"):
        """Yields a Recording of what `sink` plays."""
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as file:
            command = ["parec", "-d", f"{sink}.monitor", "--format=float32le", "--channels=1"]
            with _running([*command, f"--rate={RATE}", "--latency-msec=20"], stdout=file):
                recording = Recording(Path(file.name))
                wait_for(recording.seconds)
                yield recording

    def person_says(self, text, sink="room"):
        """Blocks: waits until something records, then says `text` to it."""
        sound = synthesised(text)
        wait_for(lambda: self.streams("source-outputs"))
        pause = bytes(2 * 22050 // 5)
        command = ["pacat", "-d", sink, "--rate=22050", "--channels=1", "--latency-msec=200"]
        subprocess.run(command, input=pause + sound, check=True)


@contextlib.contextmanager
def _running(command, **options):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def sound_server():
    """Yields an Audio, with this process's environment pointing at it."""
    need("pulseaudio", "pactl")
    for model in (VOICE, WHISPER):
        if not model.exists():
            pytest.skip(f"{model.name} is absent; run: python -m tests.support.speech_models")
    # Not under pytest's folder, whose path can be too long for a socket.
    with tempfile.TemporaryDirectory() as folder:
        audio = Audio(Path(folder))
        command = ["pulseaudio", "-n", "--daemonize=no", "--exit-idle-time=-1", "--disable-shm"]
        for module in (
            "module-null-sink sink_name=room norewinds=1",
            "module-null-sink sink_name=headset norewinds=1",
            f"module-native-protocol-unix socket={folder}/socket auth-anonymous=1",
        ):
            command += ["-L", module]
        private = {"PATH": os.environ["PATH"], "HOME": folder, "XDG_RUNTIME_DIR": folder}
        with (
            _running(command, env=private, stderr=subprocess.DEVNULL),
            mock.patch.dict(os.environ, audio.environment),
        ):
            wait_for((audio.folder / "socket").exists)
            for setting in (["set-default-sink", "room"], ["set-default-source", "room.monitor"]):
                subprocess.run(["pactl", *setting], check=True, env=private | audio.environment)
            yield audio


@pytest.fixture
def audio(home):
    """Programs started afterwards with this process's environment use it too."""
    with sound_server() as audio:
        yield audio
