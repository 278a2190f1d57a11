"""One CSV file or sheet as a table of text that DuckDB can scan without guessing.

A large, regular CSV file is scanned where it is. Anything else is first copied, row by
row, into a regular one.
"""

import csv
import io
import os
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, islice

from core.local.sql.delimited import BLOCK, ONE_COLUMN, Delimited, encoding_of, open_text
from core.local.sql.layout import HEAD_ROWS, SUBTOTAL, Layout, Row
from core.local.sql.odd_rows import OddRows
from core.local.sql.options import Options
from core.local.sql.quoting import literal
from core.toolspec import ToolError

LARGE = 1_000_000
LINE_BYTES = 2_000_000


@dataclass
class Part:
    path: str
    names: list[str]
    scan: str  # What follows FROM.
    facts: list[str]
    warnings: list[str] = field(default_factory=list)
    delimiter: str = ","
    numeric: set[str] = field(default_factory=set)
    total: Row | None = None
    unseen: OddRows | None = None  # Set while the middle of the file has not been inspected.
    copy: object = None  # The scratch file, which goes when this does. None if scanned in place.


def exact(path: str) -> str:
    """The path as DuckDB must be given it, since it takes any path for a pattern."""
    return literal(re.sub(r"[*?\[]", r"[\g<0>]", path))


def _scan(path: str, names: list[str], **dialect: str) -> str:
    columns = ", ".join(f"{literal(name)}: 'VARCHAR'" for name in names)
    settings = "".join(f", {name}={value}" for name, value in dialect.items())
    return (
        f"read_csv({exact(path)}, auto_detect=false, columns={{{columns}}}, quote='\"', "
        f"escape='\"', comment='', strict_mode=true, hive_partitioning=false, compression='none'"
        f"{settings})"
    )


def _facts(layout: Layout) -> list[str]:
    if layout.has_header:
        return [f"header on {layout.unit} {layout.first_line}"]
    return ["no header" + " (else pass header=true)" * (layout.options.header is None)]


def _csv_facts(encoding: str, rows: Delimited, layout: Layout) -> list[str]:
    mark = rows.delimiter
    delimiter = "one column" if mark == ONE_COLUMN else f"delimiter {mark!r}"
    return ["CSV", encoding.replace("_", "-"), delimiter, *_facts(layout)]


def _is_tsv(path: str) -> bool:
    return bool(re.search(r"\.(tsv|tab)(\.gz)?$", path, re.IGNORECASE))


def in_place(path: str, options: Options) -> Part | None:
    """The file as it is, if it is large and both of its ends are regular."""
    special = options.comment or options.escape not in ("", '"') or options.quote != '"'
    if special or os.path.getsize(path) < LARGE or path.lower().endswith(".gz"):
        return None
    encoding = options.encoding or encoding_of(path, search=False)
    if encoding.lower().replace("-", "_") not in ("utf_8", "utf8"):
        return None
    with open(path, "rb") as file:
        file.seek(-BLOCK, os.SEEK_END)
        tail = file.read().decode(errors="replace").splitlines(keepends=True)[1:][-30:]
    try:
        with open_text(path, encoding) as text:
            rows = Delimited(text, options, _is_tsv(path))
            head = list(islice(rows, HEAD_ROWS))
        # The tail may begin inside a quoted field, so its lines are taken one by one.
        ending = [next(csv.reader([line], delimiter=rows.delimiter), []) for line in tail]
        if any(line.count('"') % 2 for line in tail):
            ending = [cells for cells in ending[-1:] if '"' not in tail[-1]]
        sample = [row for row in chain(head, ((0, cells) for cells in ending)) if row[1]]
        layout = Layout(sample, options)
        is_whole = sum(1 for _ in layout) + layout.has_header == len(sample)
    except (ToolError, UnicodeError, csv.Error):
        return None
    if not is_whole or layout.first_line > 1 or layout.counts.keys() - {SUBTOTAL} or rows.spaced:
        return None
    dialect = {"delim": literal(rows.delimiter), "header": str(layout.has_header)}
    unseen = OddRows(
        _scan(path, layout.names, **dialect),
        layout.names,
        header=layout.first if layout.has_header else None,
        starts=[cells[0] for _, cells in sample[1:]],
    )
    facts = _csv_facts(encoding, rows, layout)
    return Part(path, layout.names, unseen.watched(), facts, [], rows.delimiter, unseen=unseen)


def copied(path: str, options: Options, *, is_workbook: bool) -> Part:
    status = os.stat(path)
    if status.st_size < LARGE:
        return _copy(path, options, is_workbook)
    version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    slot = _recent(os.path.abspath(path), path, version, repr(options))
    if not slot:
        slot.append(_copy(path, options, is_workbook))
    return slot[0]


@lru_cache(maxsize=4)
def _recent(*key: object) -> list[Part]:
    """A place for the copy of a large file, so that the next query need not make it again."""
    return []


def _copy(path: str, options: Options, is_workbook: bool) -> Part:
    if is_workbook:
        from core.local.sql.workbook import Sheet

        sheet = Sheet(path, options)
        layout = Layout(sheet, options, "row")
        part = _write(path, layout, [*sheet.facts, *_facts(layout)], sheet.warnings)
        part.numeric = {name for n, name in enumerate(layout.names) if n in sheet.numeric}
        return part
    encoding = options.encoding or encoding_of(path)
    guessed = not options.encoding and not encoding.startswith("utf")
    doubt = f"{encoding} is a guess. If letters look wrong, pass encoding= to read_csv."
    try:
        with open_text(path, encoding) as text:
            rows = Delimited(text, options, _is_tsv(path))
            layout = Layout(rows, options)
            if any("\0" in cell for cell in layout.first):
                raise ToolError("It has NUL bytes. If it is text, pass encoding='utf-16-le'.")
            part = _write(path, layout, _csv_facts(encoding, rows, layout), [doubt] * guessed)
    except (UnicodeError, LookupError) as error:
        raise ToolError(f"It cannot be read as {encoding} ({error}). Pass encoding=.") from None
    part.delimiter = rows.delimiter
    return part


def _write(path: str, layout: Layout, facts: list[str], warnings: Iterable[str]) -> Part:
    copy = tempfile.NamedTemporaryFile(suffix=".csv")  # noqa: SIM115 (the Part owns it)
    text = io.TextIOWrapper(copy.file, "utf-8", newline="")
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
    longest = max(map(writer.writerow, layout), default=0)
    text.detach().flush()
    line_bytes = str(max(LINE_BYTES, 4 * longest))
    dialect = {"delim": "','", "header": "false", "new_line": r"'\n'"}
    scan = _scan(copy.name, layout.names, max_line_size=line_bytes, **dialect)
    names = layout.names[: max(set(range(len(layout.names))) - layout.unused) + 1]
    return Part(
        path, names, scan, facts, [*warnings, *layout.warnings()], total=layout.total, copy=copy
    )
