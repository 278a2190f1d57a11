"""Finds the statements of a query, and the files that they read, with DuckDB's tokenizer."""

import re
from dataclasses import dataclass, field
from itertools import pairwise

import duckdb

from core.local.sql.quoting import literal

READER = re.compile(r"read_(csv|xlsx|parquet|(nd)?json)(_auto)?|parquet_scan")
BEFORE_TABLE = {
    "from",
    "join",
    "describe",
    "desc",
    "summarize",
    "show",
    "table",
    "pivot",
    "unpivot",
}
AFTER_TABLES = {"select", "where", "group", "having", "order", "limit", "qualify", "window", "set"}
AFTER_TABLES |= {"union", "except", "intersect", "values", "returning", "into"}
FROM_AS_ARGUMENT = {"extract", "trim", "substring", "overlay"}
NAMED_ARGUMENT = re.compile(r'"?(\w+)"?\s*(?::=|=>|=)(.*)', re.DOTALL)


@dataclass(frozen=True)
class Token:
    start: int
    text: str

    @property
    def end(self) -> int:
        return self.start + len(self.text)


@dataclass
class Reference:
    """A table in a FROM clause that may be a file. Its parts are SQL expressions."""

    start: int
    end: int
    name: str = ""  # Of a quoted or dotted table.
    function: str = ""
    files: str = ""
    options: dict[str, str] = field(default_factory=dict)


def _tokens(sql: str) -> list[Token]:
    data = sql.encode()  # The tokenizer counts bytes.
    marks = [*duckdb.tokenize(sql), (len(data), None)]
    tokens, position = [], len(data[: marks[0][0]].decode())
    for (start, kind), (end, _) in pairwise(marks):
        text = data[start:end].decode()
        if kind != duckdb.token_type.comment:
            tokens.append(Token(position, text.rstrip()))
        position += len(text)
    return tokens


def statements(sql: str) -> list[str]:
    found: list[list[Token]] = [[]]
    for token in _tokens(sql):
        if token.text == ";":
            found.append([])
        else:
            found[-1].append(token)
    return [sql[tokens[0].start : tokens[-1].end] for tokens in found if tokens]


def references(sql: str) -> list[Reference]:
    tokens = _tokens(sql)
    words = [token.text.lower() for token in tokens]
    found: list[Reference] = []
    openers, in_from = [""], [False]  # For each open bracket.
    expect_table = False
    for n, word in enumerate(words):
        previous = words[n - 1] if n else ""
        is_new = not found or tokens[n].start >= found[-1].end
        if expect_table and is_new and (reference := _reference(sql, tokens, n)):
            found.append(reference)
        if word in ("(", "[", "{"):
            openers.append(previous)
            in_from.append(expect_table)
        elif word in (")", "]", "}") and len(openers) > 1:
            del openers[-1], in_from[-1]
            expect_table = False
        elif word in BEFORE_TABLE and previous != ".":
            operator = words[max(0, n - 2) : n] in (["is", "distinct"], ["not", "distinct"])
            loads_table = words[0] == "copy" and len(openers) == 1
            created = word == "table" and previous not in ("", "(", "describe", "summarize")
            sorts = word == "desc" and n > 0
            expect_table = not (operator or loads_table or created or sorts)
            expect_table &= openers[-1] not in FROM_AS_ARGUMENT
            in_from[-1] |= expect_table and word in ("from", "join")
        else:
            in_from[-1] &= word not in AFTER_TABLES
            expect_table = in_from[-1] and word in (",", ":", "lateral")
            expect_table |= word == "using" and words[n + 1 : n + 2] != ["("]
            expect_table |= word == "copy" and n == 0 and "to" in words[2:]
    return found


def _reference(sql: str, tokens: list[Token], n: int) -> Reference | None:
    first = tokens[n]
    if READER.fullmatch(first.text.lower()) and sql.startswith(
        "(", tokens[(n + 1) % len(tokens)].start
    ):
        return _call(sql, tokens, n)
    if string := re.fullmatch(r"'(.*)'|(\$\w*\$)(.*)\2", first.text, re.DOTALL):
        name = string[3] if string[2] else string[1].replace("''", "'")
        return Reference(first.start, first.end, name)
    dotted = re.compile(r'(?:"(?:[^"]|"")+"|\w+)(?:\.(?:"(?:[^"]|"")+"|\w+))*').match(
        sql, first.start
    )
    if dotted and "." in dotted[0]:
        return Reference(first.start, dotted.end(), re.sub(r'"("?)', r"\1", dotted[0]))
    return None


def _as_string(argument: str) -> str:
    """DuckDB lets a reader's argument be in double quotes."""
    quoted = re.fullmatch(r'\s*"([^"]*)"', argument)
    return literal(quoted[1]) if quoted else argument


def _call(sql: str, tokens: list[Token], n: int) -> Reference | None:
    arguments: list[list[Token]] = [[]]
    depth = 0
    for token in tokens[n + 2 :]:
        depth += (token.text in ("(", "[", "{")) - (token.text in (")", "]", "}"))
        if depth < 0:
            break
        if token.text == "," and not depth:
            arguments.append([])
        else:
            arguments[-1].append(token)
    texts = [sql[argument[0].start : argument[-1].end] for argument in arguments if argument]
    named = [NAMED_ARGUMENT.fullmatch(text) for text in texts[1:]]
    if depth >= 0 or not texts or not all(named):
        return None  # DuckDB will say what is wrong with it.
    options = {match[1].lower(): _as_string(match[2]) for match in named if match}
    return Reference(
        tokens[n].start, token.end, "", tokens[n].text.lower(), _as_string(texts[0]), options
    )
