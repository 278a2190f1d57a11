"""Running the copy engine on one machine, with a hand on each operation."""

import json
import os
import random
import stat

from core.transfer import sending, wire
from core.transfer.plan import Place
from core.transfer.progress import Progress


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def snapshot(top):
    """All that a copy must keep, by path."""
    status = top.lstat()
    found = {"": (status.st_mode, status.st_mtime_ns)}
    if stat.S_ISLNK(status.st_mode):
        found[""] += (os.readlink(top),)
    elif stat.S_ISREG(status.st_mode):
        found[""] += (top.read_bytes(),)
    elif stat.S_ISDIR(status.st_mode):
        for child in top.iterdir():
            found |= {f"{child.name}/{path}": facts for path, facts in snapshot(child).items()}
    return found


def end_with(**hooks):
    """The real operations, through JSON. A hook, named after one, gets it and its arguments."""

    def through_json(codec, value):
        return codec.validate_python(json.loads(json.dumps(codec.dump_python(value, mode="json"))))

    async def run(operation, *args):
        arguments, result = wire.codecs(operation)
        hook = hooks.get(operation.__name__, lambda real, *args: real(*args))
        return through_json(
            result, await wire.here(hook, operation, *through_json(arguments, args))
        )

    return run


async def copy(source, destination, overwrite=False, progress=None, **hooks):
    end = end_with(**hooks)
    places = Place(end, "far", str(source)), Place(end, None, str(destination))
    return await sending.copy(*places, overwrite, progress or Progress())
