import itertools
import os
from functools import partial

from bench.measure import extra_memory, median_ms, row
from core.local.editor import str_replace_based_edit_tool as editor
from core.local.memory import memory, memory_root
from core.local.trash import trash

LINE = b"x" * 99 + b"\n"


def bare_view(path, first):
    with path.open("rb") as file:
        return list(itertools.islice(file, first - 1, first + 19))


def bare_replace(path, old, new):
    content = path.read_bytes().replace(old.encode(), new.encode())
    with path.open("wb") as file:
        file.write(content)
        os.fsync(file.fileno())


async def measure_editing(call, label, tool, path, name, lines):
    with path.open("wb") as file:
        file.writelines(itertools.chain(itertools.repeat(LINE, lines), [b"version 0\n"]))
    first = lines - 19
    view = partial(tool.run, call, {"command": "view", "path": name, "view_range": [first, lines]})
    with extra_memory() as peak:
        row(f"{label}: view 20 lines, first call", await median_ms(view, 1), "ms")
        took = await median_ms(view)
    bare = await median_ms(partial(bare_view, path, first))
    row(f"{label}: view 20 lines, warm", took, "ms", f"file iteration: {bare:.2f} ms")
    row(f"{label}: view, extra memory", peak["mb"], "MB", "target: under 100 MB")
    changes = itertools.pairwise(f"version {number}" for number in itertools.count())

    def replace():
        old, new = next(changes)
        arguments = {"command": "str_replace", "path": name, "old_str": old, "new_str": new}
        return tool.run(call, arguments)

    took = await median_ms(replace, 3)
    bare = await median_ms(lambda: bare_replace(path, *next(changes)), 3)
    row(f"{label}: str_replace", took, "ms", f"read, replace, write, sync: {bare:.2f} ms")


async def measure(call):
    path, note = call.cwd / "file", memory_root(call.host) / "note"
    await measure_editing(call, "editor, 10 KB", editor, path, "file", 100)
    await measure_editing(call, "editor, 100 MB", editor, path, "file", 1_000_000)
    await measure_editing(call, "memory, 10 KB", memory, note, "/memories/note", 100)
    await measure_editing(call, "memory, 1 MB", memory, note, "/memories/note", 10_000)
    names = (str(call.cwd / f"old-{number}") for number in itertools.count())

    def new_files(count):
        files = list(itertools.islice(names, count))
        for name in files:
            os.close(os.open(name, os.O_CREAT))
        return files

    def discard(count):
        return trash.run(call, {"paths": new_files(count)})

    row("trash, one file, cold", await median_ms(partial(discard, 1), 1), "ms")
    from send2trash import send2trash

    for count in (1, 100):
        took = await median_ms(partial(discard, count))
        bare = await median_ms(lambda count=count: send2trash(new_files(count)))
        row(f"trash, {count} at once, warm", took, "ms", f"send2trash: {bare:.2f} ms")
