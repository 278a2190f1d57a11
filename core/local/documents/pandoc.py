"""Converts with pandoc, which only warns when it leaves something out."""

import asyncio
import json
import re
from pathlib import Path

from core.local.documents import formats
from core.local.documents.job import STEP_SECONDS, Job
from core.local.process import require_program, run_program
from core.toolspec import ToolError

# Markdown as people write it: C:\Users is not TeX, --flag has no dash, and lists and headings
# need no blank line above. Text between two rules is neither metadata nor a table.
MARKDOWN = (
    "markdown-raw_tex-smart-citations-blank_before_header-blank_before_blockquote"
    "-yaml_metadata_block-multiline_tables-simple_tables"
    "+lists_without_preceding_blankline+autolink_bare_uris"
)
FRONT_MATTER = re.compile(rb"--- *\n([\w-]+:.*?\n)(?:---|\.\.\.) *(?:\n|$)", re.DOTALL)
READERS = {"tex": "latex"}
WRITERS = {"md": "gfm", "tex": "latex", "txt": "plain"}
MOST_WARNINGS = 10

# What pandoc's docx reader passes over in silence.
UNREAD = {
    b"<w:txbxContent": "text boxes",
    b"<c:chart ": "charts",
    b"<dgm:relIds": "diagrams",
    b"<w:headerReference": "page headers",
    b"<w:footerReference": "page footers",
    b"<w:commentReference": "comments",
    b"<w:del ": "tracked deletions",
}

# Writers other than HTML drop the HTML in Markdown, and with it images and tables. To all of
# them, List<T> would be a tag.
KEEP_HTML = r"""
local tags = [[ a abbr audio b big br button center cite code del details div em font i iframe img
  input ins kbd label mark p picture q s samp small source span strong sub summary sup tt u var
  video wbr ]]
local is_html = FORMAT:match("html")
function RawInline(raw)
  local tag = raw.format == "html" and raw.text:match("^</?(%w+)")
  if not tag then return nil end
  local known = tags:find("%s" .. (#tag > 1 and tag:lower() or tag) .. "%s")
  if not known then return pandoc.Str(raw.text) end
  if is_html then return nil end
  if tag:lower() == "br" then return pandoc.LineBreak() end
  if tag:lower() == "img" then
    return pandoc.utils.blocks_to_inlines(pandoc.read(raw.text, "html").blocks)
  end
end
function RawBlock(raw)
  if raw.format == "html" and not is_html then return pandoc.read(raw.text, "html").blocks end
end
"""


def program() -> str:
    return require_program(["pandoc"], "pandoc")


def _markdown_options(copy: Path, scratch: Path) -> list[str]:
    """Takes the front matter off `copy`, which is ours to change."""
    text, options, reader = copy.read_bytes(), [], MARKDOWN
    if front := FRONT_MATTER.match(text):
        (metadata := scratch / "front.yaml").write_bytes(front[1])
        copy.write_bytes(text[front.end() :])
        options.append(f"--metadata-file={metadata}")
    if b"<" in text:
        (script := scratch / "html.lua").write_text(KEEP_HTML)
        options.append(f"--lua-filter={script}")
    if re.search(rb"<(table|svg)\b", text):  # Or each tag would reach the filter on its own.
        reader += "-markdown_in_html_blocks-native_divs"
    return [*options, f"--from={reader}"]


async def convert(job: Job, path: Path, source: str, target: str, folder: Path) -> None:
    log = job.scratch / "log.json"
    # A colon in the folder's name would split --resource-path.
    (resources := job.scratch / "resources").unlink(missing_ok=True)
    resources.symlink_to(job.source.parent)
    options = [f"--to={WRITERS.get(target, target)}", "--standalone", "--wrap=none"]
    if source == "docx":
        body = await asyncio.to_thread(formats.package_text, path, "word/document.xml")
        if unread := [what for mark, what in UNREAD.items() if mark in body]:
            job.notes.append(f"Left out: its {', '.join(unread)}. Converting to odt keeps them.")
    if source == "md":
        options += await asyncio.to_thread(_markdown_options, path, job.scratch)
    else:
        options.append(f"--from={READERS.get(source, source)}")
    if target == "html":
        options += ["--self-contained", "--mathml", f"--metadata=pagetitle:{job.source.stem}"]
    elif target in ("md", "rst", "tex", "org"):
        linkable = re.sub(r"[^\w.-]", "_", job.source.stem)
        options.append(f"--extract-media={linkable}_media")
    if job.reference and job.reference.suffix.lower() == f".{target}":
        options.append(f"--reference-doc={job.reference}")
    options += [f"--resource-path={resources}", f"--log={log}"]
    finished = await run_program(
        job.call,
        [program(), *options, f"--output={folder / job.source.stem}.{target}", path],
        timeout=STEP_SECONDS,
        cwd=folder,
        env={"LC_ALL": "C.UTF-8", "TEXINPUTS": str(resources), "TMPDIR": str(job.scratch)},
    )
    said = finished.stderr.decode(errors="replace").replace(str(path), job.source.name)
    if finished.exit_code:
        raise ToolError(f"pandoc could not convert {job.source}: {said.strip()[-1500:]}")
    for entry in json.loads(log.read_bytes()):
        missing = entry["type"] in ("CouldNotFetchResource", "CouldNotLoadIncludeFile")
        name = entry.get("path") or entry.get("content", "")
        if missing and not re.match(r"(?i)https?:|.*\.sty$", name):  # TeX packages hold no text.
            raise ToolError(
                f"{job.source} refers to {name}, which is missing. Nothing was written."
            )
    warnings = [" ".join(text.split())[:300] for text in said.split("[WARNING]")[1:]]
    job.notes += [
        f"Warning: {text}"
        for text in warnings
        if not re.search(r"Deprecated|<title>|\.sty\b", text)
    ][:MOST_WARNINGS]
