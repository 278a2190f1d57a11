"""Moves finished files into place. Whatever they replace goes to the trash."""

import filecmp
import os
import shutil
import uuid
from pathlib import Path

from core.local.trash import move_to_trash
from core.toolspec import ToolError


def publish(made: Path, folder: Path, inputs: list[Path]) -> list[str]:
    """Copy every file under `made` to `folder`, and say what was done. Blocks."""
    files = sorted(filter(Path.is_file, made.rglob("*")), key=lambda p: (len(p.parts), p))
    places = {file: Path(os.path.realpath(folder / file.relative_to(made))) for file in files}
    for place in filter(Path.exists, places.values()):
        if any(map(place.samefile, inputs)):
            raise ToolError(f"The output would replace the input {place}. Give an output_dir.")
        if not place.is_file() or not os.access(place, os.W_OK):
            raise ToolError(f"{place} is read-only or not a file. Give another output_dir.")
    drafts = {file: place.with_name(f".{uuid.uuid4().hex}.tmp") for file, place in places.items()}
    lines = []
    try:
        for file, draft in drafts.items():  # All first, so that a full disk displaces nothing.
            draft.parent.mkdir(parents=True, exist_ok=True)
            draft.touch()
            if places[file].exists():
                shutil.copymode(places[file], draft)
            shutil.copyfile(file, draft)
        for file, place in places.items():
            line = f"Wrote {folder / file.relative_to(made)} ({file.stat().st_size:,} bytes)."
            if place.exists() and not filecmp.cmp(file, place, shallow=False):
                line += f" The file that it replaces is in the trash: {move_to_trash(place)}"
            drafts[file].replace(place)
            lines.append(line)
    finally:
        for draft in filter(Path.exists, drafts.values()):
            draft.unlink()
    return lines
