"""The REPL. The prompt comes up first; the SDKs load behind it while the user types."""

import asyncio
import contextlib
import importlib
import os
import signal
import sys
import time
from collections import deque
from typing import TYPE_CHECKING

from prompt_toolkit.filters import Condition
from prompt_toolkit.key_binding import KeyBindings

from core import VERSION, startup
from core.config import ConfigFile
from core.secrets import Secrets
from core.terminal.prompt import Prompt
from core.terminal.safe_text import one_line

if TYPE_CHECKING:
    from core.terminal.screen import Screen
    from core.terminal.session import Session

LOADING_SWITCH_INTERVAL = 0.0005  # A keystroke needs the interpreter several times over.


class Repl:
    def __init__(self, config_file: ConfigFile, resume: str | None) -> None:
        self._config_file = config_file
        self._resume = resume
        self._colour = not os.environ.get("NO_COLOR")
        self._waiting: deque[str] = deque()  # Lines that run after the one in progress.
        self._main: asyncio.Task[int] | None = None
        self._aside: set[asyncio.Task[int]] = set()  # Commands that run beside it.
        self._loaded: tuple[Session, Screen] | None = None
        self._farewell = ""
        secrets = Secrets(config_file.last_good)
        self._prompt = Prompt(secrets, self._colour, self._entered, self._keys())
        self._prompt.status = lambda: config_file.last_good.model.removeprefix("claude-")
        self._prompt.live = lambda: (
            [*(f"> {one_line(secrets.mask(line), 200)}" for line in self._waiting), "Starting…", ""]
            if self._waiting
            else []
        )

    async def run(self) -> int:
        app, loop = self._prompt.app, asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(number, self._exit, 128 + number)
        print(f"ResearchMesh-Router {VERSION} · tools run without approval · /help\n")
        first_frame = asyncio.Event()
        app.after_render += lambda _: first_frame.set()
        loading = asyncio.create_task(self._load(first_frame))
        try:
            code = await app.run_async(set_exception_handler=False)
        except (EOFError, OSError):
            code = 128 + signal.SIGHUP  # The terminal has gone.
        finally:
            loading.cancel()
            loop.add_signal_handler(signal.SIGINT, lambda: None)  # Closing is brief and bounded.
            await self._close()
        return code

    async def _load(self, first_frame: asyncio.Event) -> None:
        await first_frame.wait()
        usual = sys.getswitchinterval()
        sys.setswitchinterval(LOADING_SWITCH_INTERVAL)
        try:
            await asyncio.to_thread(_import_the_rest, bool(self._config_file.last_good.workers))
            router = self._start().router
            with contextlib.suppress(Exception):  # The first turn reports it.
                await router.claude.load()
            self._prompt.app.invalidate()
            await asyncio.to_thread(_warm_up)
        except Exception as error:
            from core.toolspec import UsageError

            self._farewell = f"researchmesh-router: {error}\n"
            self._exit(2 if isinstance(error, UsageError) else 1)
        finally:
            sys.setswitchinterval(usual)

    def _start(self) -> "Session":
        from core.terminal.commands.conversation import show_resumed
        from core.terminal.completion import CommandCompleter
        from core.terminal.screen import Screen
        from core.terminal.session import Session
        from core.terminal.status import StatusBar

        prompt = self._prompt
        screen = Screen(self._colour, lambda: prompt.width, prompt.app.invalidate)
        session = Session(self._config_file, screen, prompt.ask, attended=True, resume=self._resume)
        session.on_exit = self._exit
        session.router.on_change = screen.next_frame
        self._loaded = (session, screen)
        bar = StatusBar(session.router)

        def status() -> str:
            changed, screen.spending_changed = screen.spending_changed, False
            return bar.text(changed)

        prompt.status, prompt.final = status, screen.take_final
        prompt.live = lambda: screen.live(
            [*session.router.conversation.held, *self._waiting],
            asking=bool(prompt.question),
            height=prompt.app.output.get_size().rows,
        )
        prompt.completer = CommandCompleter(session.router)
        if self._resume is not None:
            show_resumed(session)
        self._next()
        return session

    def _entered(self, line: str) -> None:
        if self._loaded and self._main:
            self._entered_while_busy(*self._loaded, line)
        elif line == "/exit" and not self._waiting:
            self._exit()
        else:
            self._waiting.append(line)
            self._next()

    def _entered_while_busy(self, session: "Session", screen: "Screen", line: str) -> None:
        from core.store.database import StoreError
        from core.terminal.commands import find_command
        from core.toolspec import UsageError

        try:
            found = find_command(line)
            at_once = bool(found and found[0].during_turn)
        except UsageError:
            found, at_once = None, True
        if at_once:
            self._aside.add(task := self._execute(session, screen, line))
            task.add_done_callback(self._aside.discard)
            return
        if not found and session.in_turn and not self._waiting:
            with contextlib.suppress(StoreError):
                session.router.conversation.hold(line)
                return
        self._waiting.append(line)

    def _next(self) -> None:
        if not self._loaded:
            return
        session, screen = self._loaded
        if self._waiting and not self._main and self._prompt.app.is_running:
            self._main = self._execute(session, screen, self._waiting.popleft())
            self._main.add_done_callback(self._finished)
            screen.busy_since = time.monotonic()
        self._prompt.app.invalidate()

    def _execute(self, session: "Session", screen: "Screen", line: str) -> asyncio.Task[int]:
        screen.blank_line()
        screen.print(screen.lines.said(session.router.host.secrets.mask(line)))
        screen.next_frame()
        return asyncio.create_task(session.execute(line))

    def _finished(self, task: asyncio.Task[int]) -> None:
        assert self._loaded
        session, screen = self._loaded
        self._main, screen.busy_since, screen.spending_changed = None, None, True
        if self._prompt.app.is_running:
            # What was typed for a turn that did not go on is the user's to send again, or not.
            unsent = list(session.router.conversation.held)
            with contextlib.suppress(Exception):
                session.router.conversation.take_held(into_history=False)
            if task.cancelling():
                unsent += self._waiting
                self._waiting.clear()
            self._prompt.give_back(unsent)
            self._next()

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()
        nothing_typed = Condition(lambda: not self._prompt.buffer.text)
        can_detach = Condition(lambda: bool(self._loaded and self._loaded[0].router.foreground()))
        for interrupt in ("c-c", "<sigint>"):
            keys.add(interrupt)(lambda event: self._interrupt())
        keys.add("c-d", filter=nothing_typed)(lambda event: self._exit())
        keys.add("c-b", filter=can_detach)(lambda event: self._detach())
        keys.add("c-z")(lambda event: event.app.suspend_to_background())
        return keys

    def _interrupt(self) -> None:
        running, prompt = self._running(), self._prompt
        narrator = self._loaded[0].narrator if self._loaded else None
        if any(task.cancelling() for task in running):
            self._exit(130)
        elif running:
            for task in running:
                task.cancel()
        elif prompt.question:
            prompt.answer(None)
        elif narrator and narrator.speaking:
            narrator.stop()
        elif prompt.buffer.text or self._waiting:
            prompt.buffer.reset(append_to_history=True)
            self._waiting.clear()
        else:
            self._exit()

    def _running(self) -> list[asyncio.Task[int]]:
        return [*self._aside, *filter(None, [self._main])]

    def _detach(self) -> None:
        if self._loaded:
            self._loaded[0].router.detach()

    def _exit(self, code: int = 0) -> None:
        if self._prompt.app.is_running and not self._prompt.app.is_done:
            self._prompt.app.exit(result=code)

    async def _close(self) -> None:
        if self._loaded:
            session, screen = self._loaded
            try:
                self._detach()
                for task in (running := self._running()):
                    task.cancel()
                await asyncio.gather(*running, return_exceptions=True)
            finally:
                await session.router.aclose()
            self._farewell = screen.take_final()
        with contextlib.suppress(OSError):
            print(self._farewell, end="", flush=True)


def _import_the_rest(with_workers: bool) -> None:
    """All but the model's SDK, which loads while the workers connect."""
    with startup.importing():
        import anyio

        from core.local_tools import local_tools

        # Both SDKs use anyio and httpx2, which two threads must not be importing at once.
        modules = ["httpx2", "httpcore2", *["core.fleet.fleet"] * with_workers]
        modules += [
            f"core.terminal.{name}" for name in ("session", "screen", "status", "completion")
        ]
        for name in modules:
            importlib.import_module(name)
        anyio.run(anyio.sleep, 0)
        local_tools()


def _warm_up() -> None:
    """Pay now for what the first reply would otherwise wait for."""
    from core.events import Usage
    from core.model.prices import price
    from core.terminal.markdown import warm_up

    warm_up()
    price(Usage("claude-sonnet-5-5"))


def run_repl(config_file: ConfigFile, resume: str | None) -> int:
    async def run() -> int:
        return await Repl(config_file, resume).run()

    # Not asyncio.run, which would wait for the thread that may still be importing.
    return asyncio.new_event_loop().run_until_complete(run())
