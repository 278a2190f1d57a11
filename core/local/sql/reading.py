"""How one column's text becomes values."""

from dataclasses import dataclass

from core.local.sql.quoting import literal

VALUE = "\0"  # Stands for the column's text in a reading's SQL.


@dataclass(frozen=True)
class Reading:
    type: str = "VARCHAR"
    convert: str = VALUE
    check: str = ""  # True of each value that would not have led to another reading.
    note: str = ""
    warning: str = ""
    quick: str = ""  # Where this is true and a plain cast works, the slower `check` is spared.


def matches(pattern: str) -> str:
    """The patterns are written to mean the same to Python and to DuckDB."""
    return f"regexp_full_match({VALUE}, {literal(pattern)})"
