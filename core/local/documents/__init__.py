"""The document_convert tool. Each step writes into an empty folder, so no old file can pass."""

import asyncio
import tempfile
from pathlib import Path
from typing import Annotated

from core.local.documents import formats, office, pandoc, pdf
from core.local.documents.job import STEP_SECONDS, Job
from core.local.documents.publish import publish
from core.local.sidecar import Sidecar
from core.local.threads import in_thread
from core.toolspec import Call, Host, Result, ToolError, tool

PLAIN = "core.local.documents.plain"


class Preparer(Sidecar):
    pass


async def _prepared(job: Job, source: str, target: str, encoding: str | None) -> Path:
    preparer, path = job.call.host.resource(Preparer), job.source
    if source in formats.SHEETS and target == "xls":
        await preparer.run(job.call, f"{PLAIN}:check_workbook", path, target, timeout=STEP_SECONDS)
    if source not in formats.PLAIN:
        return path
    (folder := job.scratch / "prepared").mkdir()
    copy = folder / f"{path.stem}.{target if target in formats.TABLES else source}"
    job.notes += await preparer.run(
        job.call, f"{PLAIN}:prepare", path, source, target, copy, encoding, timeout=STEP_SECONDS
    )
    return copy


async def _convert(job: Job, source: str, steps: list[str], encoding: str | None) -> Path:
    """Returns the folder that holds the results."""
    path = await _prepared(job, source, steps[-1], encoding)
    if source in formats.TABLES and steps[-1] in formats.TABLES:
        return path.parent
    if source == "pdf" and steps != ["txt"]:
        job.notes.append(
            "Each line is a text box at its place on the page. For the words, use txt."
        )
    for target in steps:
        (folder := job.scratch / target).mkdir()
        if (source, target) == ("pdf", "txt"):
            await pdf.to_text(job, path, folder)
        else:
            program = pandoc if formats.is_for_pandoc(source, target) else office
            await program.convert(job, path, source, target, folder)
        for path in folder.glob(f"*.{target}"):
            await asyncio.to_thread(formats.verify, path, target)
        source = target
    if source == "pdf":
        await pdf.note_missing_fonts(job, path)
    return folder


def _check_reference(reference: Path, source: str, steps: list[str]) -> None:
    kind = formats.named(reference.suffix)
    made_by_pandoc = [
        target
        for before, target in zip([source, *steps], steps, strict=False)
        if formats.is_for_pandoc(before, target) and target in ("docx", "odt", "pptx")
    ]
    if not made_by_pandoc:
        raise ToolError(f"reference_doc has no effect from {source} to {steps[-1]}. Leave it out.")
    if kind not in made_by_pandoc:
        raise ToolError(f"reference_doc must be a .{made_by_pandoc[0]} file here.")
    formats.verify(reference, kind)


def _check(host: Host) -> str:
    return f"{pandoc.program()}, {office.program()}"


@tool(check=_check)
async def document_convert(
    call: Call,
    source_path: str,
    to: Annotated[str, "pdf, docx, odt, md, html, txt, xlsx, ods, csv, pptx, odp, ..."],
    output_dir: Annotated[str | None, "Default: the source's folder."] = None,
    reference_doc: Annotated[str | None, "A docx, odt or pptx whose styles to use."] = None,
    encoding: Annotated[str | None, "Of a text source, if it is misread."] = None,
) -> str | Result:
    """Convert a document, spreadsheet or presentation. To make a Word file, PDF or slides, write
    Markdown and convert it. The output has the source's name; a file it replaces is trashed."""
    path = call.path(source_path)
    reference = call.path(reference_doc) if reference_doc else None
    destination = call.path(output_dir) if output_dir else path.parent
    source = formats.named(path.suffix)
    await asyncio.to_thread(formats.verify, path, source)
    steps = formats.route(source, formats.named(to))
    if reference:
        await asyncio.to_thread(_check_reference, reference, source, steps)
    if destination.exists() and not destination.is_dir():
        raise ToolError(f"output_dir {destination} is not a folder.")
    with tempfile.TemporaryDirectory(prefix="researchmesh-", ignore_cleanup_errors=True) as scratch:
        job = Job(call, path, Path(scratch), reference)
        made = await _convert(job, source, steps, encoding)
        inputs = [path, reference] if reference else [path]
        return await in_thread(
            call, lambda _: "\n".join([*publish(made, destination, inputs), *job.notes])
        )


TOOLS = [document_convert]
