"""The one Tool type, what a tool is given, and what it returns."""

import asyncio
import inspect
import logging
import os
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

from core import paths
from core.config import Config, ConfigError, ConfigFile
from core.secrets import Secrets
from core.signature import Parameters

# Machines that no worker can be named after. FLEET's tools reach several workers at once.
LOCAL = "(local)"
FLEET = "(fleet)"
RESULT_LIMIT = 30_000  # Characters of one result that reach the model.

Json = dict[str, Any]
Outcome = Literal["done", "failed", "cancelled", "never_sent", "unknown", "background"]


class ToolError(Exception):
    """A failure that the model can act on. The message gives the cause and what to try."""


class UsageError(ToolError):
    """The request itself is wrong, so nothing was run."""


@dataclass(frozen=True)
class Image:
    """An image file's bytes. It is checked, converted and shrunk as it enters history."""

    data: bytes


@dataclass(frozen=True)
class Result:
    text: str = ""
    images: tuple[Image, ...] = ()
    outcome: Outcome = "done"

    @property
    def is_error(self) -> bool:
        return self.outcome not in ("done", "background")


class Resource(Protocol):
    """Something that lives between calls: a kernel, a browser, child processes."""

    async def aclose(self) -> None: ...


R = TypeVar("R", bound=Resource)


class Host:
    """This machine as its tools see it: settings, secrets and the resources in use."""

    def __init__(self, config_file: ConfigFile, program: str = paths.ROUTER) -> None:
        self.program = program
        self.config_file = config_file
        self.secrets = Secrets(config_file.last_good)
        self._resources: dict[Any, Any] = {}

    def config(self) -> Config:
        """The settings as they are on disk now."""
        try:
            config = self.config_file.current()
        except ConfigError as error:
            raise ToolError(str(error)) from None
        self.secrets.add_config(config)
        return config

    def resource(self, kind: Callable[["Host"], R]) -> R:
        """The one instance of `kind`, made on first use and closed on exit."""
        if kind not in self._resources:
            self._resources[kind] = kind(self)
        resource: R = self._resources[kind]
        return resource

    async def aclose(self) -> None:
        resources, self._resources = self._resources.values(), {}
        endings = await asyncio.gather(*(r.aclose() for r in resources), return_exceptions=True)
        for error in filter(None, endings):
            logging.getLogger(__name__).warning("closing a tool failed: %r", error)


@dataclass
class Call:
    """One run of a tool."""

    host: Host
    cwd: Path
    output_dir: Path  # Deleted with the conversation.
    id: str = ""
    progress: Callable[[str], None] = lambda text: None
    output_so_far: str = ""  # A tool sets this when cancelled; the model is shown it.
    # Run in the transaction that saves the result, to record that the model has been told.
    when_saved: list[Callable[[], None]] = field(default_factory=list)

    def path(self, given: str | Path) -> Path:
        """A path from the model, made absolute. Symbolic links are not followed."""
        if not str(given) or "\0" in str(given):
            raise ToolError(f"{str(given)!r} is not a path.")
        return self.cwd / os.path.expanduser(given)

    def new_output(self, suffix: str) -> Path:
        """A new, empty, private file for output too large or too binary for the model."""
        return new_output(self.output_dir, suffix)


def new_output(folder: Path, suffix: str) -> Path:
    handle, name = tempfile.mkstemp(suffix, "", paths.private_dir(folder))
    os.close(handle)
    return Path(name)


def summarize(arguments: Json) -> str:
    """What a call is about, in the words of its first arguments."""
    words = []
    for value in arguments.values():
        # Objects are left out: interactive_run's steps may hold a secret.
        items = value[:20] if isinstance(value, list) else [value]
        words.append(",".join(item for item in items if isinstance(item, str)))
    shown = list(filter(None, words))[:2]
    return str(arguments.get("task") or " ".join(shown))


Run = Callable[[Call, Json], Awaitable[Result]]


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    schema: Json = field(default_factory=dict)
    run: Run | None = None  # None: Anthropic's servers run it.
    machine: str = LOCAL
    builtin_type: str | None = None  # Anthropic's dated type, sent in place of the schema.
    check: Callable[[Host], str] | None = None  # For --doctor: what backs it, or ToolError.
    deferred: bool = False  # Loaded through tool search instead of up front.


def tool(
    *, builtin_type: str | None = None, check: Callable[[Host], str] | None = None
) -> Callable[[Callable[..., Awaitable[str | Result]]], Tool]:
    """Make a Tool of `async def name(call: Call, ...)`.

    The docstring is the description, and the other parameters give the schema and the
    validation. `Annotated[type, "text"]` describes a parameter.
    """

    def declare(function: Callable[..., Awaitable[str | Result]]) -> Tool:
        parameters = Parameters(function)

        async def run(call: Call, arguments: Json) -> Result:
            try:
                values = parameters.validate(arguments)
            except ValueError as error:
                raise ToolError(str(error)) from None
            result = await function(call, **values)
            return Result(result) if isinstance(result, str) else result

        description = " ".join((inspect.getdoc(function) or "").split())
        return Tool(
            function.__name__, description, parameters.schema, run, LOCAL, builtin_type, check
        )

    return declare
