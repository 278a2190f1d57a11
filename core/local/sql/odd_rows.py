"""Finds the rows that are not data in a file that DuckDB scans in place.

`Layout` sees only the two ends of such a file. Each query watches the first cells of the rows that it
reads, which is cheap, and only a file that trips that watch is inspected in full.
"""

from dataclasses import dataclass

import duckdb

from core.local.sql.layout import EMPTY, INNER_TOTALS, REPEATED_HEADER, SUBTOTAL, TOTAL, remark
from core.local.sql.quoting import identifier, literal, shown

SUSPECT = "a row may not be data"


@dataclass(frozen=True)
class OddRows:
    scan: str
    names: list[str]
    header: list[str] | None
    starts: list[str]  # The first cells of some ordinary rows.

    @property
    def _cells(self) -> list[str]:
        return [identifier(name) for name in self.names]

    @property
    def _is_inner_total(self) -> str:
        return f"{self._cells[1]} IN ({', '.join(map(literal, INNER_TOTALS))})"

    def watched(self) -> str:
        """The scan, failing with SUSPECT at any row that may be odd."""
        cells = self._cells
        label = cells[0] if all(self.starts) else f"coalesce({', '.join(cells)})"
        pattern = rf"\s*|{TOTAL.pattern}" if len(cells) > 1 else r"\s*"
        tests = [f"{label} IS NULL", f"regexp_full_match({label}, {literal(pattern)}, 'i')"]
        if self.header and len(cells) > 1:
            tests.append(f"{label} = {literal(next(filter(None, self.header), ''))}")
        fail = f"THEN error('{SUSPECT}')"
        cases = [f"WHEN {self._is_inner_total} {fail}"] if len(cells) > 1 else []
        if all(map(str.isdecimal, self.starts)):  # A cast is quicker than the pattern.
            cases.append(f"WHEN TRY_CAST({label} AS BIGINT) IS NOT NULL THEN true")
        cases.append(f"WHEN {' OR '.join(tests)} {fail}")
        return f"(FROM {self.scan} WHERE CASE {' '.join(cases)} ELSE true END)"

    def inspected(self, connection: duckdb.DuckDBPyConnection) -> tuple[str, list[str]]:
        """The scan without the rows that `Layout` would leave out, and the warnings."""
        cells = self._cells
        kinds = {EMPTY: rf"regexp_full_match(concat({', '.join(cells)}), '\s*')"}
        if len(cells) > 1:
            if self.header:
                row = ", ".join(f"coalesce({cell}, '')" for cell in cells)
                same = f"[{row}] = [{', '.join(map(literal, self.header))}]"
                kinds[REPEATED_HEADER] = same
            label = f"coalesce({', '.join(cells)})"
            is_total = f"regexp_full_match({label}, {literal(TOTAL.pattern)}, 'i')"
            kinds[SUBTOTAL] = f"{is_total} OR {self._is_inner_total}"
        kind = " ".join(f"WHEN {test} THEN {literal(what)}" for what, test in kinds.items())
        found = connection.execute(
            f"SELECT #1, count(*), min(#2) FROM (SELECT CASE {kind} END, "
            f"concat_ws(', ', {', '.join(cells)}) FROM {self.scan}) "
            "WHERE #1 IS NOT NULL GROUP BY ALL ORDER BY ALL"
        ).fetchall()
        warnings = [
            remark(count, what, [f"such as {shown(example)}"] if example.strip() else [])
            for what, count, example in found
            if what != EMPTY or len(cells) == 1
        ]
        left_out = " OR ".join(kinds[what] for what, _, _ in found if what != SUBTOTAL)
        return f"(FROM {self.scan} WHERE NOT ({left_out or 'false'}))", warnings
