"""The read_csv and read_xlsx options that replace a guess."""

from dataclasses import dataclass, field, fields
from typing import Any

from pydantic import TypeAdapter, ValidationError

from core.toolspec import ToolError

ALIASES = {
    **dict.fromkeys(("sep", "separator", "delimiter"), "delim"),
    **dict.fromkeys(("dtypes", "column_types"), "types"),
    "column_names": "names",
    "null": "nullstr",
    "date_format": "dateformat",
    "timestamp_format": "timestampformat",
}


@dataclass(frozen=True)
class Options:
    encoding: str | None = None
    delim: str | None = None
    quote: str = '"'
    escape: str = ""
    comment: str | None = None
    skip: int | None = None
    header: bool | None = None
    names: list[str] = field(default_factory=list)
    null_padding: bool | None = None
    ignore_errors: bool = False
    nullstr: str | list[str] | None = None
    types: dict[str, str] | list[str] = field(default_factory=dict)
    all_varchar: bool = False
    decimal_separator: str | None = None
    thousands: str | None = None
    dateformat: str | None = None
    timestampformat: str | None = None
    filename: bool | str = False
    hive_partitioning: bool | None = None
    union_by_name: bool = True  # Files are always matched by name,
    sample_size: int = -1  # and every value is checked against its type.
    auto_detect: bool = True
    sheet: str | None = None
    range: str | None = None

    @property
    def decimal(self) -> str | None:
        return self.decimal_separator or {".": ",", ",": "."}.get(self.thousands or "")


KNOWN = {option.name for option in fields(Options)}
VALIDATOR = TypeAdapter(Options)


def understand(given: dict[str, Any]) -> Options | None:
    """None if any option is one that only DuckDB's own reader can obey."""
    values = {ALIASES.get(name, name): value for name, value in given.items()}
    if values.get("delim") == r"\t":
        values["delim"] = "\t"
    if not values.keys() <= KNOWN:
        return None
    try:
        options = VALIDATOR.validate_python(values)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ToolError(f"The option {fault['loc'][0]}: {fault['msg']}.") from None
    if options.decimal_separator not in (None, ".", ","):
        raise ToolError("decimal_separator is '.' or ','.")
    marks = (options.delim or "", options.quote, options.escape)
    is_ours = options.auto_detect and all(len(mark) <= 1 for mark in marks)
    is_ours &= options.thousands in (None, "", ".", ",", " ", "'")
    # Which rows a failed conversion drops is DuckDB's to decide.
    return options if is_ours and not (options.ignore_errors and options.types) else None
