"""Gives a table of text its column types. No value is ever forced into a type.

Types come from a sample. Each reading has a check, which DuckDB applies either to the whole
table first (`settle`) or to each value that a query reads, which costs no extra pass.
"""

import re
from dataclasses import dataclass, field, replace

import duckdb

from core.local.sql import dates, numbers
from core.local.sql.options import Options
from core.local.sql.quoting import identifier, literal, shown
from core.local.sql.reading import VALUE, Reading, matches
from core.toolspec import ToolError

SAMPLE_CELLS = 20_000
MISFIT = "a value does not fit the type of its column"
AS_TEXT = "It sorts and compares as text."
NO_VALUE = re.compile(r"|-+|[–—?.]|n/?a|n\.a\.|null|none|nil|\\N|#[A-Z/0]+[!?]|#N/A", re.IGNORECASE)
NUMBER_IN_TEXT = re.compile(
    r"[-+(]?(?:[^\w\s]{0,2}|[A-Z]{0,2}[$€£¥]\s?|[A-Z]{3}\s|(?:kr|Rs|Fr|Rp)\.?\s?)-?"
    r"\d(?:[\d.,]|[\s'’]\d{3})*\s?(%|[^\W\d]{1,3}\.?|[^\w\s])?"
)
VERSION_NAME = re.compile(r"(?:^|[\W_])(?:version|ver|release|firmware)$")


@dataclass
class Columns:
    connection: duckdb.DuckDBPyConnection
    source: str  # A query whose columns are `names`, all text.
    names: list[str]
    options: Options
    delimiter: str = ","
    numeric: set[str] = field(default_factory=set)  # Columns with a spreadsheet's own numbers.
    dates_only: bool = False  # For JSON, where a quoted number is meant as text.

    def __post_init__(self) -> None:
        count = max(200, SAMPLE_CELLS // len(self.names))
        rows = self.connection.execute(f"FROM ({self.source}) LIMIT {count}").fetchall()
        self.settled = len(rows) < count
        self.evidence = {
            name: dict.fromkeys(row[n] for row in rows if row[n] is not None)
            for n, name in enumerate(self.names)
        }
        self.given = self._given_types()
        self._decide()

    def _given_types(self) -> dict[str, str]:
        types = self.options.types
        pairs = types.items() if isinstance(types, dict) else zip(self.names, types, strict=False)
        by_case = {name.lower(): name for name in self.names}
        for name, _ in pairs if isinstance(types, dict) else ():
            if name.lower() not in by_case:
                raise ToolError(f"types names {name!r}, but the columns are {self.names}.")
        return {by_case[name.lower()]: str(self.connection.sqltype(kind)) for name, kind in pairs}

    def _decide(self) -> None:
        texts = {name: [v.strip(" ") for v in seen] for name, seen in self.evidence.items()}
        surveys = {
            name: numbers.survey([value for value in values if not NO_VALUE.fullmatch(value)])
            for name, values in texts.items()
        }
        seen = frozenset(m for found in surveys.values() if not found.others for m in found.marks)
        self.readings: dict[str, Reading] = {}
        for name, survey in surveys.items():
            given = self.options.decimal or ("." if name in self.numeric else None)
            reading = self._read(name, survey, numbers.Habits(given, seen, self.delimiter))
            if name not in self.given and (reading.check or reading.type != "VARCHAR"):
                blanks = [v for v in self.evidence[name] if NO_VALUE.fullmatch(v.strip(" "))]
                reading = _with_blanks(reading, blanks)
            self.readings[name] = reading

    def _read(self, name: str, survey: numbers.Numbers, habits: numbers.Habits) -> Reading:
        values = survey.values
        if name in self.given:
            return self._as_given(self.given[name], survey, habits)
        if self.options.all_varchar:
            return Reading()
        if not values:
            return Reading(check="false")
        for order in filter(None, (self.options.timestampformat, self.options.dateformat)):
            if reading := self._as_formatted(values, order):
                return reading
        if self.dates_only:
            return dates.read(values) or _as_text(survey, list(self.evidence[name]))
        if not survey.others and survey.forms.keys() != {"special"}:
            return self._as_numbers(name, survey, habits)
        if all(value.lower() in ("true", "false") for value in values):
            return Reading(
                "BOOLEAN", f"CAST(trim({VALUE}) AS BOOLEAN)", matches("(?i) *(true|false) *")
            )
        reading = dates.read(values)
        if reading and reading.note and self.options.dateformat:
            return Reading(warning="is text: its dates do not all fit dateformat.")
        return reading or _as_text(survey, list(self.evidence[name]))

    def _as_numbers(self, name: str, survey: numbers.Numbers, habits: numbers.Habits) -> Reading:
        """Only the heading tells a quantity from a version or a date that is spelled like one."""
        reading = numbers.read(survey, habits, guarded=not self.settled)
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
        is_dated = bool(dates.DATE_NAME.search(words))
        is_months = is_dated and all(map(dates.MONTH_DOT_YEAR.fullmatch, survey.values))
        is_version = VERSION_NAME.search(words) and name not in self.numeric
        if reading.type == "DOUBLE" and (is_months or is_version):
            return Reading(
                warning=f"is text, with values like {shown(survey.values[0])}. {AS_TEXT}"
            )
        if is_dated and reading.type != "VARCHAR":
            return dates.doubting_serials(name, survey.values, reading)
        return reading

    def _as_formatted(self, values: list[str], order: str) -> Reading | None:
        clocked = bool(re.search("%-?[HIM]", order))
        timed = not clocked and any(":" in value for value in values)
        check = f"{dates.parse(order, timed, 'try_strptime')} IS NOT NULL"
        source = "unnest(string_split(?, chr(31))) t(v)"
        test = f"SELECT bool_and({check.replace(VALUE, 'v')}) FROM {source}"
        if self.connection.execute(test, ["\x1f".join(values)]).fetchall() != [(True,)]:
            return None
        kind = "TIMESTAMPTZ" if "%z" in order else "TIMESTAMP" if clocked or timed else "DATE"
        return Reading(kind, f"CAST({dates.parse(order, timed)} AS {kind})", check)

    def _as_given(self, kind: str, survey: numbers.Numbers, habits: numbers.Habits) -> Reading:
        text, options = VALUE, self.options
        if kind == "DATE" or kind.startswith("TIMESTAMP"):
            order = (kind != "DATE" and options.timestampformat) or options.dateformat
            text = dates.parse(order, "%M" not in order) if order else text
            if not order and survey.values and not re.match(r"\d{4}", survey.values[0]):
                raise ToolError(f"Reading {shown(survey.values[0])} as {kind} needs dateformat.")
        elif re.match(r"U?\w*INT(EGER)?$|DOUBLE|FLOAT|DECIMAL", kind):
            mark = habits.given or ("," if survey.marks == {","} else ".")
            grouped = bool(options.thousands) or (not survey.others and bool(survey.marks))
            text = numbers.as_plain_text(mark, grouped=grouped, dressed=bool(survey.dressed))
            if "INT" in kind:  # A cast would round.
                refusal = f"error({VALUE} || ' is not a whole number, so not a {kind}')"
                text = (
                    f"CASE WHEN TRY_CAST({text} AS DOUBLE) % 1 <> 0 THEN {refusal} ELSE {text} END"
                )
        return Reading(kind, f"CAST({text} AS {kind})")

    @property
    def in_doubt(self) -> bool:
        """Whether there is an ambiguity that more rows could resolve."""
        return any(r.check and r.warning and r.type == "VARCHAR" for r in self.readings.values())

    def settle(self) -> None:
        """Gather values that fail their checks, and decide again, until none does."""
        pending = [] if self.settled else self.names
        while pending := [name for name in pending if self.readings[name].check]:
            parts = []
            for name in pending:
                column, check = identifier(name), _for(name, self.readings[name].check)
                parts.append(f"CASE WHEN NOT ({check}) THEN {column} END AS {column}")
            picks = ", ".join(
                f"[min({c}), max({c}), arg_max({c}, strlen({c}))]" for c in map(identifier, pending)
            )
            misfits = self.connection.execute(
                f"SELECT {picks} FROM (SELECT {', '.join(parts)} FROM ({self.source}))"
            ).fetchall()[0]
            before = self.readings
            for name, values in zip(pending, misfits, strict=True):
                if values[0] is not None and all(v in self.evidence[name] for v in values):
                    raise ToolError(
                        f"Column {name}: {shown(values[0])} is not a valid {before[name].type}. "
                        f"Pass types={{{literal(name)}: 'VARCHAR'}} to read_csv."
                    )
                self.evidence[name] |= dict.fromkeys(v for v in values if v is not None)
            self._decide()
            failed = {name for name, values in zip(pending, misfits, strict=True) if any(values)}
            pending = [n for n in self.names if n in failed or self.readings[n] != before[n]]
        self.settled = True

    def expression(self, name: str) -> str:
        reading = self.readings[name]
        sql = reading.convert
        if reading.check and not self.settled:
            fits = f"{VALUE} IS NULL OR ({reading.check})"
            sql = f"CASE WHEN {fits} THEN {sql} ELSE error('{MISFIT}') END"
            if reading.quick:
                cast = f"TRY_CAST({VALUE} AS {reading.type})"
                sql = f"coalesce(CASE WHEN {reading.quick} THEN {cast} END, {sql})"
        return f"{_for(name, sql)} AS {identifier(name)}"

    def remarks(self) -> tuple[list[str], list[str]]:
        """Notes and warnings."""
        readings = self.readings.items()
        notes = [f"{name}: {reading.note}" for name, reading in readings if reading.note]
        return notes, [f"column {name} {r.warning}" for name, r in readings if r.warning]


def _for(name: str, sql: str) -> str:
    return sql.replace(VALUE, identifier(name))


def _with_blanks(reading: Reading, blanks: list[str]) -> Reading:
    """Among numbers or dates, `n/a` and the like are NULL. In text they stay as they are."""
    if not blanks:
        return reading
    is_blank = f"{VALUE} IN ({', '.join(map(literal, blanks))})"
    reading = replace(reading, check=reading.check and f"{is_blank} OR ({reading.check})")
    if reading.type == "VARCHAR":
        return reading
    named = ", ".join(shown(blank) for blank in blanks if blank.strip())
    note = "; ".join(filter(None, [reading.note, named and f"{named} read as NULL"]))
    return replace(
        reading, note=note, convert=f"CASE WHEN NOT {is_blank} THEN {reading.convert} END"
    )


def _as_text(survey: numbers.Numbers, raw: list[str]) -> Reading:
    """Text. If it looks like something else, sorting or comparing it would mislead."""
    values, others = survey.values, survey.others
    if others and all(re.fullmatch(r"0\d+", value) for value in others):
        return Reading(note=f"text, to keep the zeros of {shown(others[0])}")
    if survey.forms.keys() - {"special"} and 0 < len(others) <= max(3, len(values) // 2):
        return Reading(warning=f"is text, as {shown(others[0])} is not a number. {AS_TEXT}")
    example = (others or values)[0]
    is_dotted = example.count(".") > 1 and example.replace(".", "").isdigit()  # 1.2.10
    if all(map(NUMBER_IN_TEXT.fullmatch, values)) and not is_dotted:
        return Reading(warning=f"is text, with values like {shown(example)}. {AS_TEXT}")
    if sum(map(bool, map(dates.ANY_DATE.fullmatch, values))) * 2 >= len(values):
        odd = next((v for v in values if not dates.read([values[0], v])), values[0])
        return Reading(warning=f"is text, as {shown(odd)} is not a date like the rest. {AS_TEXT}")
    if sum(map(bool, map(dates.DATE_LIKE.fullmatch, values))) * 2 > len(values):
        return Reading(warning=f"is text, with dates or times like {shown(example)}. {AS_TEXT}")
    if padded := next((value for value in raw if value != value.strip()), None):
        return Reading(warning=f"has spaces around values such as {shown(padded)}. Use trim().")
    if unbroken := next((value for value in raw if "\u00a0" in value), None):
        return Reading(warning=f"has no-break spaces, chr(160), as in {shown(unbroken)}.")
    return Reading()
