"""The rows of a delimited text file: its encoding, its delimiter and its quoting."""

import csv
import gzip
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO, Any, cast

from charset_normalizer import from_bytes

from core.local.sql.layout import HEAD_ROWS, Row
from core.local.sql.options import Options
from core.toolspec import ToolError

BLOCK = 1 << 16
MAX_FIELD = 16_000_000
# With every code page allowed and none favoured, short Western text is taken for Baltic or
# Japanese, and UTF-8 that has many symbols for Cyrillic.
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "cp1251", "cp932", "gb18030", "cp949"]
HEAD_START = {"utf_8": 100, "utf_16": 100, "utf_32": 100, "cp1252": 0.5}
DELIMITERS = "\t;,|"  # On a tie the first wins: a;1,50 has a decimal comma.
ONE_COLUMN = "\x1f"
COMMA_NUMBER = re.compile(r"\s*-?\d[\d.]*(,\d+)?\s*|\s*-?\d{1,3}(,\d{3})+(\.\d+)?\s*")


def open_bytes(path: str) -> IO[bytes]:
    return cast(IO[bytes], (gzip.open if path.lower().endswith(".gz") else open)(path, "rb"))


def encoding_of(path: str, *, search: bool = True) -> str:
    """Judged from the first block, or with `search` from the first that is not ASCII."""
    with open_bytes(path) as file:
        sample = _block(file)
        while search and sample.isascii() and (following := _block(file)):
            sample = following
    found = from_bytes(sample, cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False)
    if not found:
        raise ToolError("It is not text in a known encoding. Pass encoding= to read_csv.")
    return min(found, key=lambda match: match.chaos - HEAD_START.get(match.encoding, 0)).encoding


def _block(file: IO[bytes]) -> bytes:
    """Whole characters: it ends at a line end, on a multiple of four bytes if they are wide."""
    block = file.read(BLOCK) + file.readline(MAX_FIELD)
    return block + (file.read(-len(block) % 4) if b"\n\0" in block or b"\0\n" in block else b"")


def open_text(path: str, encoding: str) -> IO[str]:
    is_utf8 = encoding.lower().replace("-", "").replace("_", "") == "utf8"
    return io.TextIOWrapper(open_bytes(path), "utf-8-sig" if is_utf8 else encoding, newline="")


@dataclass
class Delimited:
    """Iterating yields every row of `lines` that the options do not leave out."""

    lines: Iterable[str]
    options: Options
    is_tsv: bool = False

    def __post_init__(self) -> None:
        csv.field_size_limit(MAX_FIELD)
        rest = iter(self.lines)
        self.skipped = self.options.skip or 0
        head = list(islice(rest, self.skipped, self.skipped + HEAD_ROWS))
        hint = re.fullmatch(r'"?sep=(.)"?\s*', head[0]) if head else None
        if hint:  # Excel's way to name the delimiter.
            self.skipped, head = self.skipped + 1, head[1:]
        self.spaced = False
        self.delimiter = self.options.delim or (hint[1] if hint else self._find_delimiter(head))
        self.spaced = self._is_spaced(head)
        self.lines = chain(head, rest)

    def _reader(self, lines: Iterable[str], delimiter: str, *, strict: bool = False) -> Any:
        quote, escape = self.options.quote, self.options.escape
        return csv.reader(
            lines,
            delimiter=delimiter,
            quotechar=quote or None,
            quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
            escapechar=escape if escape not in ("", quote) else None,
            skipinitialspace=self.spaced,
            strict=strict,
        )

    def _find_delimiter(self, head: list[str]) -> str:
        lines = [line for line in head if line.strip()]
        if self.is_tsv and any("\t" in line for line in lines):
            return "\t"
        has_plain_header = not any(mark in "".join(lines[:1]) for mark in DELIMITERS)
        if has_plain_header and all(map(COMMA_NUMBER.fullmatch, lines[1:])):
            return ONE_COLUMN
        shares = {}
        for delimiter in DELIMITERS:
            widths = [len(cells) for cells in self._reader(lines, delimiter)]
            if wide := Counter(width for width in widths if width > 1):
                width, count = wide.most_common(1)[0]
                below_title = count > 1 and widths[-count:] == [width] * count
                if widths[0] > 1 or count * 2 > len(widths) or below_title:
                    shares[delimiter] = (count + wide.total()) / len(widths)
        return max(shares, key=shares.__getitem__, default=ONE_COLUMN)

    def _is_spaced(self, head: list[str]) -> bool:
        """Whether a space follows each delimiter, as in `a, b, c`."""
        cells = [
            cell for row in self._reader(head[:20], self.delimiter) for cell in row[1:] if cell
        ]
        return bool(cells) and sum(cell[0] == " " for cell in cells) >= 0.8 * len(cells)

    def __iter__(self) -> Iterator[Row]:
        reader, comment = (
            self._reader(self.lines, self.delimiter, strict=True),
            self.options.comment,
        )
        line = self.skipped + 1
        try:
            for cells in reader:
                if not (comment and cells and cells[0].startswith(comment)):
                    yield line, cells
                line = self.skipped + reader.line_num + 1
        except csv.Error as error:
            raise ToolError(
                f"The quotes in the row at line {line} do not pair up ({error}). Pass read_csv "
                "quote='' if they are ordinary characters, or escape='\\' if that escapes them."
            ) from None
