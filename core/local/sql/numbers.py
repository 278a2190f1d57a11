"""Reads a column of numbers as people and spreadsheets write them, or says why it cannot."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal

from core.local.sql.quoting import literal, shown
from core.local.sql.reading import VALUE, Reading, matches

OTHER = {".": ",", ",": "."}
WORD = {".": "point", ",": "comma"}
LEAD = r"[1-9]\d{0,2}"
SPACE = "[ '\u00a0\u202f\u2019]"
CURRENCY = "[$€£¥₹]"
MAX_DIGITS = 38
TOO_PRECISE = r"[1-9](?:[.,]?\d){16,}[.,]?[1-9]"  # For a DOUBLE.


def _forms_with(mark: str) -> dict[str, str]:
    point, group, word = f"[{mark}]", f"[{OTHER[mark]}]", WORD[mark]
    groups = rf"{LEAD}(?:{group}\d{{3}})*" + (r"|[1-9]\d?(?:,\d\d)+" if mark == "." else "")
    return {
        f"either_{word}": rf"{LEAD}{point}\d\d[1-9]",  # 1.234: a fraction, or thousands?
        f"padded_{word}": rf"{LEAD}{point}\d\d0",
        f"decimal_{word}": rf"0?{point}\d+|{LEAD}{point}(?:\d\d?|\d{{4,}})|[1-9]\d{{3,}}{point}\d+",
        f"exponent_{word}": rf"\d+{point}\d+[eE][-+]?\d{{1,3}}",
        f"grouped_{word}": rf"(?:{groups}){group}\d{{3}}(?:{point}\d+)?",
        f"spaced_{word}": rf"{LEAD}(?:{SPACE}\d{{3}})+{point}\d+",
    }


# A value has the first form that matches.
FORMS = {
    "whole": r"0|[1-9]\d{0,14}",
    "long": r"[1-9]\d{15,17}",
    "huge": r"[1-9]\d{18,37}",
    "spaced": rf"{LEAD}(?:{SPACE}\d{{3}})+",
    "exponent": r"\d+[eE][-+]\d{1,3}",
    "code": r"\d+[eE]\d{1,3}",
    "special": r"(?i:nan|inf|infinity)",
    **dict(sorted((_forms_with(".") | _forms_with(",")).items(), key=lambda f: "grouped" in f[0])),
}
FORM = re.compile("|".join(f"(?P<{name}>{form})" for name, form in FORMS.items()), re.ASCII)
ADDRESS = re.compile(r"\+\d{7,}|[12]?\d\d?(\.[12]\d\d){3}")  # A phone's, or a computer's.


def _dressed(body: str, currency: str) -> str:
    amount = f"(?:{currency}[ \u00a0]?)?-?(?:{body})(?:[ \u00a0]?{currency})?"
    return rf"[-+−]?{amount}|\({amount}\)|{amount}-"


DRESSED = re.compile(_dressed(r"[\d.,](?:[\d.,]|" + SPACE + r"\d)*", CURRENCY), re.ASCII)


@dataclass(frozen=True)
class Habits:
    """What is known of a file's decimal mark from outside the column."""

    given: str | None = None  # By an option, or by a spreadsheet's own number cells.
    seen: frozenset[str] = frozenset()  # In other columns.
    delimiter: str = ","


@dataclass
class Numbers:
    """The forms that a column's values take, with an example of each."""

    forms: dict[str, str]
    others: list[str]
    dressed: list[str]  # With a currency sign, or a minus written another way.
    values: list[str]

    @property
    def marks(self) -> set[str]:
        return _proven(set(self.forms))


def survey(values: list[str]) -> Numbers:
    found = Numbers({}, [], [], values)
    for value in values:
        form = FORM.fullmatch(value[1:] if value[0] in "+-" else value)
        if not form and DRESSED.fullmatch(value):
            form = FORM.fullmatch(re.sub(r"^[^\d.,]+|\D+$", "", value))
            found.dressed += [value] * bool(form)
        if form:
            found.forms.setdefault(str(form.lastgroup), value)
        else:
            found.others.append(value)
    return found


def _proven(forms: set[str]) -> set[str]:
    kinds = ("decimal", "exponent", "grouped", "spaced")
    return {mark for mark in WORD if any(f"{kind}_{WORD[mark]}" in forms for kind in kinds)}


def _decimal_mark(forms: set[str], habits: Habits) -> tuple[str | None, bool]:
    """The decimal mark, or None if it cannot be told, and whether it is merely assumed."""
    proven = _proven(forms) | ({habits.given} if habits.given else set())
    if proven:
        return (proven.pop() if len(proven) == 1 else None), False
    unsure = [mark for mark in WORD if forms & {f"either_{WORD[mark]}", f"padded_{WORD[mark]}"}]
    if not unsure:
        return ".", False
    usual = {";": None, ",": "."}.get(habits.delimiter, "." if unsure == ["."] else None)
    if len(habits.seen) > 1 or (usual and habits.seen - {usual}):
        return None, False
    mark = next(iter(habits.seen), usual)
    # A program that pads 1.2 to 1.200 would not write 950 beside it.
    if mark and {"whole", f"padded_{WORD[mark]}"} <= forms:
        return None, False
    return mark, not (habits.seen and usual)


def _decide(forms: set[str], habits: Habits) -> tuple[str, str | None, bool, bool]:
    """The type, the decimal mark, whether that is assumed, and whether digits are grouped."""
    mark, assumed = _decimal_mark(forms, habits)
    if not mark:
        return "VARCHAR", None, False, False
    thousands = {f"{kind}_{WORD[OTHER[mark]]}" for kind in ("either", "padded")} | {"spaced"}
    whole = thousands | {"whole", "long", "huge"}
    kind = "DOUBLE" if forms - whole else "HUGEINT" if "huge" in forms else "BIGINT"
    if "code" in forms and not forms - whole - {"code"}:
        kind = "CODE"
    elif kind == "DOUBLE" and forms & {"long", "huge"}:
        kind = "DECIMAL"
    grouped = forms & (thousands | {f"grouped_{WORD[mark]}", f"spaced_{WORD[mark]}"})
    return kind, mark, assumed, bool(grouped)


def read(numbers: Numbers, habits: Habits, *, guarded: bool) -> Reading:
    """`guarded`: there are more values than were surveyed, so the reading needs its check."""
    forms = set(numbers.forms)
    decision = kind, mark, assumed, grouped = _decide(forms, habits)
    signs = set(re.findall(CURRENCY, "".join(numbers.dressed)))
    check = ""
    if guarded:
        for form in FORMS:
            # A grouped form also matches 1,234, which proves less, so it must be seen.
            if not form.startswith("grouped") and _decide(forms | {form}, habits) == decision:
                forms.add(form)
        body = "|".join(pattern for form, pattern in FORMS.items() if form in forms)
        currency = f"[{''.join(signs) or ' '}]"
        pattern = _dressed(body, currency) if numbers.dressed else f"[-+]?(?:{body})"
        check = matches(f" *(?:{pattern}) *")
    if all(map(ADDRESS.fullmatch, numbers.values)):
        return Reading()
    if len(signs) > 1:
        return Reading(warning=f"is text: it mixes the currencies {' '.join(sorted(signs))}.")
    if kind == "CODE":
        example = shown(numbers.forms["code"])
        return Reading(check=check, warning=f"is text: {example} may be a code or a number.")
    if not mark:
        return Reading(check=check, warning=_ambiguity(numbers, habits))
    reading = _typed(numbers, kind, mark, grouped, check)
    notes = ["decimal comma"] if mark == "," and kind in ("DOUBLE", "DECIMAL") else []
    notes += ["thousands separators"] * grouped
    notes += [f"amounts like {shown(value)}" for value in numbers.dressed[:1]]
    if assumed:
        example = next(v for form, v in numbers.forms.items() if form[:6] in ("either", "padded"))
        notes.append(f"{shown(example)} is taken to be {_plain(example, mark)}, and if that is "
                     f"wrong pass decimal_separator='{OTHER[mark]}'")  # fmt: skip
    return replace(reading, note="; ".join(notes))


def _plain(value: str, mark: str) -> str:
    return re.sub(rf"[^\d{mark}]", "", value).replace(mark, ".")


def _ambiguity(numbers: Numbers, habits: Habits) -> str:
    marked = {form: value for form, value in numbers.forms.items() if "_" in form}
    if numbers.marks:
        examples = {form.split("_")[1]: shown(value) for form, value in marked.items()}
        against = f" with the decimal mark '{habits.given}'" if habits.given else " in one way"
        return f"is text: {' and '.join(examples.values())} cannot be read{against}."
    example = next(iter(marked.values()))
    return (
        f"is text, being ambiguous: {shown(example)} may be {_plain(example, '.')} or "
        f"{_plain(example, ',')}. Pass decimal_separator='.' or ',' to read_csv."
    )


def as_plain_text(mark: str, *, grouped: bool, dressed: bool) -> str:
    """SQL that respells a number as DuckDB reads it."""
    text = VALUE
    if grouped or dressed:
        noise = f"[{OTHER[mark]}]|{SPACE}|{CURRENCY}"
        text = f"regexp_replace({text}, {literal(noise)}, '', 'g')"
    if dressed:
        text = rf"regexp_replace(replace({text}, '−', '-'), '^\((.*)\)$|^(.*)-$', '-\1\2')"
    return f"replace({text}, ',', '.')" if mark == "," else text


def _quick(kind: str, values: list[str]) -> str:
    if kind == "BIGINT":
        return f"TRY_CAST({VALUE} AS BIGINT)::VARCHAR = {VALUE}"
    # Fifteen digits always fit. Longer ones that fitted are doubles as a program prints them.
    longest = 24 if max(map(len, values)) > 17 else 15
    return f"strlen({VALUE}) <= {longest}" if kind == "DOUBLE" else ""


def _typed(numbers: Numbers, kind: str, mark: str, grouped: bool, check: str) -> Reading:
    warning = ""
    if kind in ("DOUBLE", "DECIMAL"):
        digits = [_plain(value, mark) for value in numbers.values if len(value) > 15]
        inexact = any(Decimal(repr(float(text))) != Decimal(text) for text in digits)
        floating = any(form.startswith(("exponent", "code", "special")) for form in numbers.forms)
        if kind == "DECIMAL" or (inexact and not floating):
            parts = [_plain(value, mark).partition(".") for value in numbers.values]
            scale = max(len(part[2]) for part in parts)
            if not floating and max(len(part[0]) for part in parts) + scale <= MAX_DIGITS:
                kind = f"DECIMAL({MAX_DIGITS},{scale})"
                check += check and rf" AND NOT regexp_matches({VALUE}, '[{mark}]\d{{{scale + 1}}}')"
            else:
                kind, warning = "DOUBLE", "has values that DOUBLE rounds to about 16 digits."
        elif check and not floating:
            check += f" AND (strlen({VALUE}) < 18 OR NOT regexp_matches({VALUE}, '{TOO_PRECISE}'))"
    text = as_plain_text(mark, grouped=grouped, dressed=bool(numbers.dressed))
    quick = _quick(kind, numbers.values) if text == VALUE else ""
    return Reading(kind, f"CAST({text} AS {kind})", check, warning=warning, quick=quick)
