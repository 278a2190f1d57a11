import asyncio
import dataclasses
import io
import json
import os
from queue import Empty

import PIL.Image
import psutil
import pytest
import pytest_asyncio
import zmq
from jupyter_client.asynchronous import AsyncKernelClient

from core.config import ConfigFile
from core.local import kernel
from core.local.kernel import Kernel, python
from core.toolspec import RESULT_LIMIT, Call, Host, ToolError
from tests.support.commands import cancel, pid_in, program, saved_file
from tests.support.environment import DUMMY_KEY
from tests.support.waiting import is_running, until

pytestmark = pytest.mark.asyncio(loop_scope="module")
ANNOUNCE = "import os, pathlib, time; pathlib.Path('pid').write_text(str(os.getpid()))\n"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def host(tmp_path_factory):
    """Shared, since a kernel takes a second to start."""
    host = Host(ConfigFile(tmp_path_factory.mktemp("kernel") / "config.toml"))
    host.secrets.add_value(DUMMY_KEY)
    yield host
    await host.aclose()


@pytest.fixture
def run(use):
    async def run(code, **options):
        return (await use(python, code=code, **options)).text

    return run


async def test_variables_carry_over_and_output_keeps_its_order(run):
    assert await run("import os, sys; x = 20") == "[no output]"
    code = "print('é'); display(2); os.system('echo 3'); print(4, file=sys.stderr); x + 1"
    assert await run(code) == "é\n2\n3\n4\n21\n"
    assert await run("import asyncio; await asyncio.sleep(0, 'awaited')") == "'awaited'\n"
    assert "number of items" in await run("len?")


async def test_an_exception_is_a_failure_with_a_plain_traceback(use):
    result = await use(python, code="print('before')\n1 / 0")
    assert result.is_error and "\x1b" not in result.text
    assert result.text.startswith("before\n") and "1 / 0\nZeroDivisionError" in result.text


async def test_input_fails_at_once(use, run):
    result = await use(python, code="input('name? ')")
    assert result.is_error and "interactive_run" in result.text
    assert await run("import sys; sys.stdin.read()") == "''\n"


async def test_plots_come_back_as_images_up_to_a_limit(use):
    result = await use(python, code="import matplotlib.pyplot as plt; plt.plot([1, 2]);")
    assert PIL.Image.open(io.BytesIO(result.images[0].data)).width > 300
    code = "import PIL.Image\nfor _ in range(12): display(PIL.Image.new('RGB', (2, 2)))"
    result = await use(python, code=code)
    assert len(result.images) == 10 and "2 more images" in result.text


async def test_large_output_is_clipped_and_saved_with_secrets_masked(run):
    assert await run("import os; 'ANTHROPIC_API_KEY' in os.environ") == "False\n"
    text = await run(f"print('x' * 3_000_000); print({DUMMY_KEY!r})")
    assert len(text) <= RESULT_LIMIT and text.endswith("x\n[secret]\n")
    assert saved_file(text).read_text() == "x" * 3_000_000 + "\n[secret]\n"


async def test_each_cell_runs_and_imports_in_its_calls_folder(call, tmp_path):
    for name in ("first", "it's\nsecond"):
        (folder := tmp_path / name).mkdir()
        (folder / f"near_{len(name)}.py").write_text("import os; where = os.getcwd()")
        code = f"import near_{len(name)} as near; print(near.where)"
        result = await python.run(dataclasses.replace(call, cwd=folder), {"code": code})
        assert result.text == f"{folder}\n"


async def test_what_a_thread_prints_between_cells_comes_with_the_next(run, tmp_path):
    os.mkfifo(tmp_path / "go")
    late = "lambda: (print(open('go').read()), open('printed', 'w'))"
    await run(f"import threading; threading.Thread(target={late}).start()")
    (tmp_path / "go").write_text("late")
    await until((tmp_path / "printed").exists)
    assert await run("1") == "late\n1\n"


async def test_a_timeout_interrupts_and_the_next_cell_runs(use, run):
    result = await use(python, code="kept = 5\nwhile True: print('flood' * 99)", timeout=0.5)
    assert result.is_error and "after 0.5 s" in result.text and "are kept" in result.text
    assert await run("kept") == "5\n"


async def test_cancel_interrupts_and_keeps_output_and_variables(run, call, tmp_path):
    task = asyncio.create_task(run(f"kept = 6; print('begun')\n{ANNOUNCE}time.sleep(100)"))
    await pid_in(tmp_path / "pid")
    await cancel(task)
    assert call.output_so_far.startswith("begun\n")
    assert await run("kept") == "6\n"


async def test_a_cell_that_ignores_interrupts_is_killed(run, tmp_path, monkeypatch):
    monkeypatch.setattr(kernel, "INTERRUPTS", 1)
    code = f"import signal; signal.signal(2, signal.SIG_IGN)\n{ANNOUNCE}time.sleep(100)"
    assert "variables are gone" in await run(code, timeout=0.5)
    assert not is_running(await pid_in(tmp_path / "pid"))


async def test_death_is_reported_and_the_next_cell_has_a_new_kernel(use, run, tmp_path):
    (tmp_path / "random.py").write_text("raise SystemExit('this must not break the start')")
    result = await use(python, code="import os; gone = 1; print('last words'); os._exit(1)")
    assert result.is_error and result.text.startswith("last words\n[the kernel died (exit code 1)")
    assert "NameError" in await run(f"{ANNOUNCE}gone")
    os.kill(pid := await pid_in(tmp_path / "pid"), 9)
    await until(lambda: os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT))
    text = await run("1 + 1")
    assert text.startswith("2\n") and "signal 9" in text and "variables are gone" in text
    assert "variables are gone" in await run("exit()")


async def answers_without_keys(host):
    details = json.loads(host.resource(Kernel).process.connection_file.read_text())
    client = AsyncKernelClient()
    client.load_connection_info({k: v for k, v in details.items() if "curve" not in k})
    client.start_channels(hb=False)
    try:
        client.kernel_info()
        return bool(await client.get_shell_msg(timeout=1))
    except Empty:
        return False
    finally:
        client.stop_channels()


@pytest.mark.parametrize(("setting", "is_open"), [("off", True), ("required", False), ("", False)])
async def test_a_client_without_the_keys_gets_nothing(run, host, monkeypatch, setting, is_open):
    monkeypatch.setenv("CLAUDE_KERNEL_ENCRYPTION", setting)
    assert await run("print('earlier' in dir()); earlier = 1", restart=True) == "False\n"
    assert await answers_without_keys(host) == is_open


async def test_encryption_that_cannot_be_had_fails_only_when_required(run, host, monkeypatch):
    monkeypatch.setattr(zmq, "has", lambda capability: False)
    assert "not encrypted" in python.check(host)
    for setting, cause in (("required", "no CurveZMQ"), ("yes", "auto, required or off")):
        monkeypatch.setenv("CLAUDE_KERNEL_ENCRYPTION", setting)
        with pytest.raises(ToolError, match=cause):
            await run("1", restart=True)


async def test_a_kernel_that_cannot_start_says_why(run, tmp_path, monkeypatch):
    (tmp_path / "ipykernel_launcher.py").write_text("raise SystemExit('a broken install')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(ToolError, match=r"(?s)did not start.*a broken install"):
        await run("1", restart=True)


@pytest.mark.parametrize("is_launched", [False, True])
async def test_a_cancel_during_the_start_leaves_no_kernel(run, host, is_launched):
    def kernels():
        return [p for p in psutil.Process().children() if "ipykernel_launcher" in p.cmdline()]

    await run("", restart=True)
    task = asyncio.create_task(run("1"))
    await until(kernels if is_launched else lambda: host.resource(Kernel).process)
    await cancel(task)
    assert not kernels()


async def test_exit_flushes_open_files_and_ends_the_kernel_and_its_children(tmp_path):
    host = Host(ConfigFile(tmp_path / "config.toml"))
    code = f"""{ANNOUNCE}import subprocess
log = open('log', 'w'); log.write('unflushed')
subprocess.Popen(['sleep', '100'], start_new_session=True).pid"""
    child = int((await python.run(Call(host, tmp_path, tmp_path), {"code": code})).text)
    folder = host.resource(Kernel).process.connection_file.parent
    await host.aclose()
    assert not is_running(child) and not is_running(await pid_in(tmp_path / "pid"))
    assert (tmp_path / "log").read_text() == "unflushed" and not folder.exists()


async def test_a_busy_kernel_does_not_outlive_a_killed_program(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    cell = {"code": f"{ANNOUNCE}sum(range(10**12))"}  # Holds the GIL, so it cannot notice itself.
    code = f"from core.local.kernel import python\nasyncio.run(python.run(call, {cell!r}))"
    with program(tmp_path, code) as owner:
        try:
            pid = await pid_in(tmp_path / "pid")
        finally:
            owner.kill()
    await until(lambda: not is_running(pid))
