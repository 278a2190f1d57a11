"""document_convert, beside pandoc and LibreOffice run directly."""

import subprocess

from bench.measure import median_ms, row
from core.local.documents import document_convert

SECTION = "# Part {0}\n\n" + "Some *words* for the page. " * 30 + "\n\n- one\n- two\n\n"
ROW = "{0},Item {0},{0}.5\n"


async def measure(call):
    office = ["soffice", f"-env:UserInstallation={(call.cwd / 'profile').as_uri()}", "--headless"]
    office += ["--convert-to"]
    pandoc = ["pandoc", "a.md", "-o", "bare.docx"]

    async def compare(title, source, to, *commands):
        def ours():
            return document_convert.run(call, {"source_path": source, "to": to})

        def bare():
            for argv in commands:
                subprocess.run(argv, cwd=call.cwd, check=True, capture_output=True)

        if not (call.cwd / f"a.{to}").exists():
            row(f"{title}, cold", await median_ms(ours, 1), "ms")
        row(title, await median_ms(ours, 3), "ms", f"bare {await median_ms(bare, 3):,.0f} ms")

    for sections, rows in ((1, 10), (300, 50_000)):
        (call.cwd / "a.md").write_text("".join(map(SECTION.format, range(sections))))
        (call.cwd / "a.csv").write_text("".join(map(ROW.format, range(rows))))
        await compare(f"md to docx, {sections} sections", "a.md", "docx", pandoc)
        to_pdf = [*office, "pdf", "--outdir", "bare", "bare.docx"]
        await compare(f"md to pdf, {sections} sections", "a.md", "pdf", pandoc, to_pdf)
        to_xlsx = [*office, "xlsx", "--outdir", "bare", "a.csv"]
        await compare(f"csv to xlsx, {rows:,} rows", "a.csv", "xlsx", to_xlsx)
