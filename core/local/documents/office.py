"""Converts with LibreOffice, whose exit code says nothing about success."""

import asyncio
import shutil
import tempfile
from pathlib import Path

from core.local.documents import formats
from core.local.documents.job import STEP_SECONDS, Job
from core.local.process import require_program, run_program
from core.toolspec import Host, ToolError

PACKAGES = "libreoffice-writer libreoffice-calc libreoffice-impress libreoffice-math"
# Separator, quote, UTF-8, ..., values in full rather than as displayed, a file for each sheet.
TABLE_OUT = "Text - txt - csv (StarCalc):{},34,76,1,,0,false,true,false,false,false,-1"
# Comma, quote, UTF-8, English numbers, and a quoted field is text.
TABLE_IN = "Text - txt - csv (StarCalc):44,34,76,1,,1033,true,false"
EXPORTS = {
    "csv": f"csv:{TABLE_OUT.format(44)}",
    "tsv": f"tsv:{TABLE_OUT.format(9)}",
    "html": "html:HTML (StarCalc):EmbedImages",
}
IMPORTS = {
    "csv": TABLE_IN,
    "tsv": TABLE_IN,
    "txt": "Text (encoded):UTF8",
    "pdf": "writer_pdf_import",
}


# Left to choose, LibreOffice reads a damaged file of these kinds as plain text.
COMPOUND_IMPORTS = {"doc": "MS Word 97", "xls": "MS Excel 97", "ppt": "MS PowerPoint 97"}


class Profile:
    """A LibreOffice profile of our own. With the user's, an open window would swallow the job."""

    def __init__(self, host: Host) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="researchmesh-"))

    async def aclose(self) -> None:
        await asyncio.to_thread(shutil.rmtree, self.path, ignore_errors=True)


def program() -> str:
    return require_program(["soffice", "libreoffice"], PACKAGES)


def _has_formulas(path: Path) -> bool:
    marks = {"word/document.xml": b"<m:oMath", "META-INF/manifest.xml": b"opendocument.formula"}
    return any(mark in formats.package_text(path, name) for name, mark in marks.items())


async def convert(job: Job, path: Path, source: str, target: str, folder: Path) -> None:
    soffice = Path(program())
    modules = {library.name for library in soffice.resolve().parent.glob("libs[wm]lo.so")}
    if modules == {"libswlo.so"} and await asyncio.to_thread(_has_formulas, path):
        raise ToolError("Its formulas would be left out. Run: sudo apt install libreoffice-math")
    profile = job.call.host.resource(Profile).path
    argv = [str(soffice), f"-env:UserInstallation={profile.as_uri()}", "--headless", "--norestore"]
    with path.open("rb") as file:
        imports = COMPOUND_IMPORTS if file.read(4) == formats.COMPOUND else IMPORTS
    argv += [f"--infilter={imports[source]}"] if source in imports else []
    argv += ["--convert-to", EXPORTS.get(target, target), "--outdir", str(folder), path.as_uri()]
    finished = await run_program(
        job.call,
        argv,
        timeout=STEP_SECONDS,
        cwd=folder,
        env={"LC_ALL": "C.UTF-8", "TMPDIR": str(job.scratch)},
    )
    made = list(folder.glob(f"*.{target}"))
    if finished.exit_code or not made:
        said = finished.stderr.decode(errors="replace").splitlines()
        errors = " ".join(line for line in said if line.startswith("Error"))
        raise ToolError(
            f"LibreOffice could not convert {job.source}. {errors} The file is damaged or has a "
            f"password, or one of these packages is missing: {PACKAGES}."
        )
    if target in formats.TABLES and len(made) == 1:
        made[0].rename(folder / f"{path.stem}.{target}")
