"""Reads a column of dates or times, unless the order of day, month and year is in doubt."""

import re
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from functools import lru_cache

from core.local.sql.quoting import identifier, literal, shown
from core.local.sql.reading import VALUE, Reading, matches

DAY, CLOCK = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d(?::\d\d(?:\.\d{1,6}0{0,3})?)?"
ISO = {
    "DATE": (DAY, date),
    "TIMESTAMP": (rf"{DAY}(?:[T ]{CLOCK})?", datetime),
    "TIMESTAMP_NS": (rf"{DAY}[T ]\d\d:\d\d:\d\d(?:\.\d{{1,9}})?", datetime),
    "TIMESTAMPTZ": (rf"{DAY}[T ]\d\d:\d\d:\d\d(?:\.\d{{1,9}})?(?:Z|[-+]\d\d(?::?\d\d)?)", datetime),
    "TIME": (CLOCK, time),
}
# Each shape of date, and the orders that it is written in.
SHAPES = {
    **{rf"\d{{4}}[{s}]\d\d?[{s}]\d\d?": [f"%Y{s}%m{s}%d"] for s in "/-"},
    r"\d{4}\.\d\d\.\d\d": ["%Y.%m.%d"],
    r"\d\d?\.\d\d?\.(?:1[6-9]|2[01])\d\d": ["%d.%m.%Y"],
    **{rf"\d\d?{s}\d\d?{s}\d{{4}}": [f"%d{s}%m{s}%Y", f"%m{s}%d{s}%Y"] for s in "/-"},
    r"\d\d?/\d\d?/\d\d": ["%d/%m/%y", "%m/%d/%y", "%y/%m/%d"],
    r"\d\d-\d\d-\d\d": ["%d-%m-%y", "%m-%d-%y", "%y-%m-%d"],
    r"\d\d\.\d\d\.\d\d": ["%d.%m.%y", "%y.%m.%d"],
    r"\d\d?-[A-Za-z]{3}-\d\d": ["%d-%b-%y"],
    r"\d\d?-[A-Za-z]{3}-\d{4}": ["%d-%b-%Y"],
    r"\d\d? [A-Za-z]{3} \d{4}": ["%d %b %Y"],
    r"\d\d? [A-Za-z]{3,9} \d{4}": ["%d %B %Y"],
    r"[A-Za-z]{3} \d\d?, \d{4}": ["%b %d, %Y"],
    r"[A-Za-z]{3,9} \d\d?, \d{4}": ["%B %d, %Y"],
}
TIME_OF_DAY = r"(?: \d\d?:\d\d(?::\d\d)?(?: [AP]M)?)?"
CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
ANY_DATE = re.compile(rf"(?:{'|'.join(SHAPES)})(?:[T ,]+\d\d?:\d\d.*)?", re.ASCII)
# Dates and times in the many forms that are not read here, whatever their language.
WORD, YEAR = r"[^\W\d]{3,10}\.?", r"(?:19|20)\d\d"
MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
DATE_LIKE = re.compile(
    rf"(?:(?:{WORD},? )?\d\d?(?:\.|st|nd|rd|th)?[ /-](?:de )?{WORD},?[ /-](?:de )?{YEAR}"
    rf"|(?:{WORD},? )?{MONTH}\.? \d\d?(?:st|nd|rd|th)?,? {YEAR}|{MONTH}[ -](?:{YEAR}|\d\d)"
    rf"|(?:\d\d?|Q[1-4])[ /-]{YEAR}|{YEAR}[年년.] ?\d\d?[月월.] ?(?:\d\d?[日일.])?"
    rf"|\d\d?\. \d\d?\. {YEAR}|\d\d?:\d\d(?::\d\d)?(?: ?(?i:[ap]m))?)(?:[ ,].{{0,30}})?"
)
MONTH_DOT_YEAR = re.compile(rf"(?:0?[1-9]|1[0-2])\.{YEAR}")
SERIAL = re.compile(r"([1-6]\d{4})(?:[.,]\d+)?")  # Days from SERIAL_EPOCH: 1927 to 2091.
SERIAL_EPOCH = date(1899, 12, 30)
DATE_NAME = re.compile(
    r"date|datum|fecha|дата|日付|日期|birth|deadline|timestamp|(?:_at|_on)$|(?<![a-z])(?:day|week|month"
    r"|period|time|when|dt|dob|due|start|end|created|updated|modified|data|dato|tag|monat)(?![a-z])"
)


def doubting_serials(name: str, values: list[str], reading: Reading) -> Reading:
    """A spreadsheet saves a date that has lost its format as a count of days."""
    days = [int(match[1]) for value in values if (match := SERIAL.fullmatch(value))]
    if len(days) * 2 <= len(values):
        return reading
    warning = (
        f"holds numbers that may be a spreadsheet's dates: {days[0]} would be "
        f"{SERIAL_EPOCH + timedelta(days[0])}. If so, use "
        f"DATE '{SERIAL_EPOCH}' + floor({identifier(name)})::INT."
    )
    return replace(reading, warning=f"{warning} {reading.warning}".strip())


def read(values: list[str]) -> Reading | None:
    """None unless every value is a date or a time of one kind."""
    for kind, (pattern, parser) in ISO.items():
        if all(re.fullmatch(pattern, value, re.ASCII) for value in values):
            try:
                for value in values:
                    parser.fromisoformat(value)  # type: ignore[attr-defined]
            except ValueError:
                return None
            check = f"{matches(f' *{pattern} *')} AND TRY_CAST({VALUE} AS {kind}) IS NOT NULL"
            return Reading(kind, f"CAST({VALUE} AS {kind})", check, quick=_quick(kind, values[0]))
    if not ANY_DATE.fullmatch(values[0]):
        return None
    for shape, orders in SHAPES.items():
        if all(re.fullmatch(shape + TIME_OF_DAY, value, re.ASCII) for value in values):
            fitting = [order for order in orders if all(fits(v, order) for v in values)]
            if fitting:
                return _reading(values, shape, fitting)
    return None


def _quick(kind: str, example: str) -> str:
    """Enough to rule out what a cast would drop: a date's time, or a time's zone."""
    if kind == "DATE":
        return f"strlen({VALUE}) = 10"
    zone = "Z" if example.endswith("Z") else ""
    if kind == "TIMESTAMP" or (kind == "TIMESTAMPTZ" and zone):
        return f"strlen({VALUE}) = {19 + len(zone)} AND {VALUE} LIKE '%:%:%{zone}'"
    return ""


@lru_cache(maxsize=4096)
def fits(value: str, order: str) -> bool:
    clock = value.count(":") + 2 * value.endswith("M")
    try:
        datetime.strptime(value, order + CLOCKS[clock] if "%M" not in order else order)
    except (ValueError, IndexError, re.error):
        return False
    return True


def parse(order: str, timed: bool, function: str = "strptime") -> str:
    formats = ", ".join(literal(order + clock) for clock in (CLOCKS if timed else CLOCKS[:1]))
    return f"{function}(trim({VALUE}), [{formats}])"


def _reading(values: list[str], shape: str, orders: list[str]) -> Reading:
    timed = any(":" in value for value in values)
    parses = [f"{parse(order, timed, 'try_strptime')} IS NOT NULL" for order in orders]
    check = " AND ".join([matches(f" *{shape}{TIME_OF_DAY * timed} *"), *parses])
    if len(orders) > 1:
        options = " or ".join(f"'{order}'" for order in orders)
        warning = (
            f"is text, being ambiguous: the order in dates like {shown(values[0])} cannot be told."
        )
        return Reading(check=check, warning=f"{warning} Pass dateformat={options} to read_csv.")
    kind = "TIMESTAMP" if timed else "DATE"
    note = f"dates as {orders[0]}" + ", years 1969 to 2068" * ("%y" in orders[0])
    return Reading(kind, f"CAST({parse(orders[0], timed)} AS {kind})", check, note)
