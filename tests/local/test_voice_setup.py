"""speak and listen where something is missing, and how their processes end."""

import asyncio
import os
import subprocess
import sys

import psutil
import pytest

from core.local.voice import Narrator, listen, speak, transcribe
from core.toolspec import ToolError
from tests.support.audio import audio  # noqa: F401
from tests.support.environment import DUMMY_KEY, ROOT
from tests.support.model_server import model_server  # noqa: F401
from tests.support.waiting import is_running, until


def engines():
    children = [child for child in psutil.Process().children() if is_running(child.pid)]
    return [child for child in children if ".engines." in " ".join(child.cmdline())]


@pytest.mark.parametrize(
    ("config", "state", "line"),
    [
        ("", "not_configured", " = "),
        ("[speak]\nenabled = false\n[listen]\nenabled = false", "disabled", "enabled = true"),
    ],
)
async def test_tools_that_are_off_give_the_lines_to_add(use, host, config, state, line):
    host.config_file.path.write_text(config)
    before = engines()
    for tool, arguments in ((speak, {"text": "Hello."}), (listen, {})):
        answer = (await use(tool, **arguments)).text
        assert answer.startswith(state) and f"\n[{tool.name}]\n" in answer and line in answer
        assert tool.check(host) == answer
    assert host.resource(Narrator).problem() == speak.check(host)
    with pytest.raises(ToolError, match=state):
        await transcribe(host, None)
    assert engines() == before


async def test_missing_models_are_named_with_the_fix(use, host, home):
    host.config_file.path.write_text(
        '[speak]\nvoice_model = "amy.onnx"\n[listen]\ndevice = "default"\nmodel_size = "~/whisper"'
    )
    (home / "amy.onnx").touch()
    (home / "joe.onnx").touch()
    assert f"{home}/amy.onnx.json is missing" in host.resource(Narrator).problem()
    with pytest.raises(ToolError, match=r"bob\.onnx is missing.*amy, joe.*download_voices"):
        await use(speak, text="Hello.", voice="bob")
    with pytest.raises(ToolError, match=rf"{home}/whisper holds no model\.bin"):
        listen.check(host)


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), float("inf")])
async def test_a_senseless_duration_is_refused(host, seconds):
    host.config_file.path.write_text('[listen]\ndevice = "default"')
    with pytest.raises(ToolError, match="above 0"):
        await transcribe(host, seconds)


async def test_no_sound_server_is_an_error_until_there_is_one(use, host, audio, capfd):  # noqa: F811
    host.config_file.path.write_text(audio.config())
    socket = audio.folder / "socket"
    hidden = socket.rename(audio.folder / "hidden")
    assert host.resource(Narrator).problem() is None
    with pytest.raises(ToolError, match=r"no audio output.*apt install"):
        await use(speak, text="Hi.")
    hidden.rename(socket)
    assert (await use(speak, text="Hi.")).text.startswith("Spoke")
    assert capfd.readouterr() == ("", "")


async def test_a_download_can_fail_or_be_cancelled(host, audio, model_server):  # noqa: F811
    os.environ["HF_ENDPOINT"] = model_server.url
    host.config_file.path.write_text('[listen]\ndevice = "default"\nmodel_size = "bass"')
    before = engines()
    with pytest.raises(ToolError, match="'bass', expected one of: tiny"):
        await transcribe(host, 1)
    (listener,) = set(engines()) - set(before)

    class Stalled(dict):
        def get(self, path):
            return lambda handler: handler.rfile.read()

    model_server.routes = Stalled()
    host.config_file.path.write_text('[listen]\ndevice = "default"')
    steps = []
    task = asyncio.create_task(transcribe(host, 1, progress=steps.append))
    await until(lambda: any("faster-whisper-base" in r.path for r in model_server.requests))
    task.cancel()
    await asyncio.wait([task])
    assert "Downloading the speech model base" in steps
    assert task.cancelled() and not is_running(listener.pid)


async def test_an_engine_gets_no_key_sends_no_telemetry_and_ends_on_exit(host, audio):  # noqa: F811
    del os.environ["ORT_DISABLE_TELEMETRY"]
    host.config_file.path.write_text(audio.config())
    before = set(engines())
    host.resource(Narrator).warm()
    (speaker,) = await until(lambda: set(engines()) - before)
    assert DUMMY_KEY not in speaker.environ().values()
    assert speaker.environ()["ORT_DISABLE_TELEMETRY"] == "1"
    await host.aclose()
    assert not is_running(speaker.pid)


LISTEN_FOREVER = """
import asyncio, pathlib, sys
from core.config import ConfigFile
from core.local.voice import transcribe
from core.toolspec import Host
asyncio.run(transcribe(Host(ConfigFile(pathlib.Path(sys.argv[1]))), 30))
"""


async def test_the_microphone_is_released_when_the_router_is_killed(host, audio):  # noqa: F811
    host.config_file.path.write_text(audio.config())
    command = [sys.executable, "-c", LISTEN_FOREVER, host.config_file.path]
    with subprocess.Popen(command, cwd=ROOT) as router:
        try:
            await until(lambda: audio.streams("source-outputs"))
            (listener,) = psutil.Process(router.pid).children()
        finally:
            router.kill()
    await until(lambda: not is_running(listener.pid), timeout=5)
