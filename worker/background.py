"""The per-user background worker: its private socket, and joining, starting and stopping it."""

import contextlib
import fcntl
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from core import paths

START_SECONDS = 12
STOP_SECONDS = 20
CHUNK = 2**20


def listen() -> socket.socket:
    """Become the background worker. The lock is held until this process ends."""
    folder = paths.state_dir(paths.WORKER)
    lock = os.open(folder / "socket.lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise OSError(
            f"a background worker already uses {folder}. If several machines share that folder, "
            "set XDG_STATE_HOME to a local one on each."
        ) from None
    listener = socket.socket(socket.AF_UNIX)
    with _address() as address:
        Path(address).unlink(missing_ok=True)
        listener.bind(address)
        os.chmod(address, 0o600)
    listener.listen()
    return listener


def attach(config: str | None) -> None:
    connection = _connect() or _start(config)
    if "SSH_CONNECTION" in os.environ:
        # A login script's output may lack a line end, and would then spoil the first reply.
        print(flush=True)
    if not relay(connection, sys.stdin.fileno(), sys.stdout.fileno()) and (words := _last_words()):
        raise OSError(f"the background worker ended: {words}")


def stop() -> str:
    if not (connection := _connect()):
        return "No background worker is running."
    with connection:
        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
        process = os.pidfd_open(struct.unpack("3i", peer)[0])
    signal.pidfd_send_signal(process, signal.SIGTERM)
    if not select.select([process], [], [], STOP_SECONDS)[0]:
        signal.pidfd_send_signal(process, signal.SIGKILL)
        select.select([process], [], [], STOP_SECONDS)
    return "Stopped the background worker."


def relay(connection: socket.socket, source: int, sink: int) -> bool:
    """Copy `source` to the connection, and it to `sink` until it closes. Did anything come?"""

    def forward() -> None:
        with contextlib.suppress(OSError):
            while data := os.read(source, CHUNK):
                connection.sendall(data)
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_WR)

    threading.Thread(target=forward, daemon=True).start()
    answered = False
    with contextlib.suppress(OSError), open(sink, "wb", closefd=False) as output:
        while data := connection.recv(CHUNK):
            answered = True
            output.write(data)
            output.flush()
    return answered


@contextlib.contextmanager
def _address() -> Iterator[str]:
    # A socket's path may have only 107 bytes, so it is named through its folder's descriptor.
    folder = os.open(paths.state_dir(paths.WORKER), os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/socket"
    finally:
        os.close(folder)


def _connect() -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        with _address() as address:
            connection.connect(address)
    except (FileNotFoundError, ConnectionRefusedError):
        connection.close()
        return None
    return connection


def _start(config: str | None) -> socket.socket:
    root = str(Path(__file__).resolve().parents[1])
    program = f"import sys; sys.path.append({root!r}); from worker.cli import main; main()"
    argv = [sys.executable, "-P", "-c", program, "--transport", "socket"]
    argv += ["--config", os.path.abspath(os.path.expanduser(config))] if config else []
    deadline = time.monotonic() + START_SECONDS
    for _ in range(3):  # One that is still shutting down holds the lock for a moment.
        with _start_log().open("w") as output:
            worker = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=Path.home(),
                start_new_session=True,
            )
        while time.monotonic() < deadline:
            failed = worker.poll() is not None
            if connection := _connect():
                return connection
            if failed:
                break
            time.sleep(0.01)
        time.sleep(0.3)
    raise OSError(f"the background worker did not start: {_last_words()}")


def _start_log() -> Path:
    (log := paths.state_dir(paths.WORKER) / "start.log").touch(0o600)
    return log


def _last_words() -> str:
    return _start_log().read_text(errors="replace")[-500:].strip()
