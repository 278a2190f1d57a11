"""Runs an operation on this machine, and turns it into JSON for running on another."""

import asyncio
import functools
import os
import typing
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ParamSpec, Protocol, TypeVar

from pydantic import ConfigDict, TypeAdapter

from core.transfer import partials, reading, writing
from core.transfer.entries import FileProblem, encode, problem_of, shown

P = ParamSpec("P")
T = TypeVar("T")
Operation = Callable[..., Any]

OPERATIONS: tuple[Operation, ...] = (
    reading.find_source,
    reading.list_below,
    reading.look_up,
    reading.read_blocks,
    writing.find_destination,
    writing.begin,
    writing.put,
    writing.end,
    writing.settle_folders,
    partials.claim,
    partials.write_block,
    partials.commit,
)
COPY_ERROR, FILE_PROBLEM = 1001, 1002  # JSON-RPC error codes.
THREADS = 8


class End(Protocol):
    """The source's machine or the destination's."""

    async def __call__(self, operation: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T: ...


async def here(operation: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    try:
        work = functools.partial(operation, *args, **kwargs)
        return await asyncio.get_running_loop().run_in_executor(_threads(), work)
    except OSError as error:
        named = isinstance(error.filename, str | bytes) and os.path.isabs(error.filename)
        place = f": {shown(encode(error.filename))}" if named else ""
        raise FileProblem(problem_of(error) + place) from error


@functools.cache
def _threads() -> ThreadPoolExecutor:
    """Not the loop's own pool, which a delegation's tools may have filled."""
    return ThreadPoolExecutor(THREADS, "copy")


def method_of(operation: Operation) -> str:
    return f"researchmesh/files/{operation.__name__}"


@functools.cache
def codecs(operation: Operation) -> tuple[TypeAdapter[Any], TypeAdapter[Any]]:
    """For its arguments, in order, and for its result. Both come from its signature."""
    hints = typing.get_type_hints(operation, include_extras=True)
    result, config = (
        hints.pop("return"),
        ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"),
    )
    arguments: Any = tuple.__class_getitem__(tuple(hints.values()))
    return TypeAdapter(arguments, config=config), TypeAdapter(result, config=config)
