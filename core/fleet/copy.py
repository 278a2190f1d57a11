"""Drives a copy between this machine and a worker, or between two workers."""

from core.fleet.tasks import Run, Tasks


async def drive_copy(tasks: Tasks, run: Run) -> None:
    raise NotImplementedError
