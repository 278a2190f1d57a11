"""The formats, the route between any two, and whether a file is what its name says."""

import contextlib
import zipfile
import zlib
from pathlib import Path

from core.local.files import open_regular
from core.toolspec import ToolError

LARGEST = 500_000_000
LARGEST_UNPACKED = 2_000_000_000

ALIASES = {
    "markdown": "md",
    "gfm": "md",
    "htm": "html",
    "latex": "tex",
    "text": "txt",
    "plain": "txt",
}
MARKUP = ("md", "html", "rst", "tex", "org", "epub", "ipynb")
TEXTS = ("docx", "odt", "doc", "rtf")
TABLES = ("csv", "tsv")
SHEETS = ("xlsx", "ods", "xls")
SLIDES = ("pptx", "odp", "ppt")
PLAIN = ("md", "html", "rst", "tex", "org", "txt", *TABLES)

TARGETS = {
    **dict.fromkeys((*MARKUP, *TEXTS), ("pdf", *TEXTS, *MARKUP[:-1], "txt", *SLIDES)),
    **dict.fromkeys((*SHEETS, *TABLES), ("pdf", *SHEETS, *TABLES, "html")),
    **dict.fromkeys(SLIDES, ("pdf", *SLIDES)),
    "txt": ("pdf", *TEXTS),
    "pdf": ("txt", "docx", "odt"),
}

COMPOUND, ZIP = b"\xd0\xcf\x11\xe0", b"PK\x03\x04"
# Other programs often give RTF, HTML or a newer format one of the old endings.
OLD_OFFICE = (COMPOUND, ZIP, b"{\\rtf", b"<")
SIGNATURES = {
    **dict.fromkeys(("docx", "xlsx", "pptx", "odt", "ods", "odp", "epub"), (ZIP,)),
    **dict.fromkeys(("doc", "xls"), OLD_OFFICE),
    "ppt": (COMPOUND, ZIP),
    "rtf": (b"{\\rtf",),
    "pdf": (b"%PDF-",),
}


def named(name: str) -> str:
    name = name.strip().lstrip(".").lower()
    return ALIASES.get(name, name)


def route(source: str, target: str) -> list[str]:
    """The formats that the document passes through after `source`."""
    if source not in TARGETS:
        raise ToolError(f"Cannot read .{source} files. The endings known: {', '.join(TARGETS)}.")
    if target not in TARGETS[source] or target == source:
        choices = ", ".join(kind for kind in TARGETS[source] if kind != source)
        raise ToolError(f"Cannot convert {source} to {target!r}. It converts to: {choices}.")
    steps = []
    if source in ("odt", "doc", "rtf") and target not in ("pdf", *TEXTS):
        steps.append("docx")  # pandoc's own odt reader drops formulas and table headings.
    if source in MARKUP and target in ("pdf", "doc", "rtf"):
        steps.append("docx")
    if source not in SLIDES and target in ("odp", "ppt"):
        steps.append("pptx")
    return [*steps, target]


def is_for_pandoc(source: str, target: str) -> bool:
    return source in MARKUP or (source in TEXTS and target not in ("pdf", *TEXTS))


def package_text(path: Path, name: str) -> bytes:
    """One member of a zipped document, or nothing if it has none."""
    with contextlib.suppress(KeyError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return archive.read(name)
    return b""


def verify(path: Path, kind: str) -> None:
    """LibreOffice takes whatever it does not recognise for plain text, and converts that."""
    with open_regular(path) as file:
        head = file.read(1024).lstrip(b"\xef\xbb\xbf \t\r\n")
    if path.stat().st_size > LARGEST:
        raise ToolError(f"{path} is over the limit of {LARGEST // 10**6} MB.")
    if kind not in SIGNATURES:
        return
    if not head.startswith(SIGNATURES[kind]):
        why = "has a password, or is in an older format" if head.startswith(COMPOUND) else None
        raise ToolError(f"{path} {why or f'is damaged, or is not a {kind} file'}.")
    if head.startswith(ZIP):
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > LARGEST_UNPACKED:
                    raise ToolError(f"{path} unpacks to over {LARGEST_UNPACKED // 10**9} GB.")
                if broken := archive.testzip():
                    raise zipfile.BadZipFile(f"{broken} fails its checksum")
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise ToolError(f"{path} is damaged or cut short: {error}.") from None
