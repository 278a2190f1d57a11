"""Reads PDF files back with poppler."""

import shutil
import unicodedata
from pathlib import Path

from core.local.documents.job import STEP_SECONDS, Job
from core.local.process import require_program, run_program
from core.toolspec import ToolError


async def text_of(job: Job, path: Path) -> str:
    program = require_program(["pdftotext"], "poppler-utils")
    argv = [program, "-layout", "-enc", "UTF-8", str(path), "-"]
    finished = await run_program(job.call, argv, timeout=STEP_SECONDS)
    if finished.exit_code:
        raise ToolError(f"Cannot read {path}: {finished.stderr.decode(errors='replace')[-500:]}")
    return finished.stdout.decode(errors="replace")


async def to_text(job: Job, path: Path, folder: Path) -> None:
    text = await text_of(job, path)
    if not text.strip():
        raise ToolError(f"{path} holds no text. If it is a scan, run OCR on it first (ocrmypdf).")
    pages = text.split("\f")[:-1]
    if blank := [str(number) for number, page in enumerate(pages, 1) if not page.strip()]:
        job.notes.append(f"No text on page {', '.join(blank[:50])}: blank, or scanned.")
    (folder / f"{path.stem}.txt").write_bytes(text.encode())


async def note_missing_fonts(job: Job, path: Path) -> None:
    """A character that no font has is drawn as a box, though the PDF's text looks right."""
    if not (shutil.which("fc-list") and shutil.which("pdftotext")):
        return
    wanted = {
        ord(character)
        for character in set(await text_of(job, path))
        if not character.isascii() and unicodedata.category(character)[0] in "LNPS"
    }
    if wanted:
        argv = [require_program(["fc-list"], "fontconfig"), "-f", "%{charset} "]
        fonts = await run_program(job.call, argv, timeout=STEP_SECONDS)
        for span in set(fonts.stdout.split()):
            first, _, last = span.partition(b"-")
            covered = range(int(first, 16), int(last or first, 16) + 1)
            wanted = {code for code in wanted if code not in covered}
    if wanted:
        job.notes.append(
            f"Warning: no installed font has {''.join(map(chr, sorted(wanted)[:20]))}, so the PDF "
            "shows boxes there. Install one and convert again: sudo apt install fonts-noto-core "
            "fonts-noto-cjk fonts-noto-color-emoji"
        )
