"""Outside text made unable to move the cursor or act on the terminal."""

import re

# C0 but for tab and newline, DEL, C1, line and paragraph separators, bidi controls, surrogates.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LINE_END_CR = re.compile(r"\r(?=\n|\Z)")


def visible(text: str) -> str:
    r"""`text` with each control character spelled out, as in `\x1b`. Newlines and tabs stay.

    Safe on chunks cut anywhere. A carriage return that ends `text` is taken for half a CRLF.
    """
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], _LINE_END_CR.sub("", text))


def one_line(text: str, limit: int) -> str:
    """`text` made visible, on one line of at most `limit` characters."""
    if limit < 1:
        return ""
    words, length = [], -1
    # Bounding the word as well as the line leaves the rest of a huge text unread.
    for word in re.finditer(rf"\s*+(\S{{1,{limit + 1}}}|\Z)", text):
        if not word[1] or length > limit:
            break
        words.append(visible(word[1]))
        length += len(words[-1]) + 1
    line = " ".join(words)
    return line if len(line) <= limit else line[: limit - 1].rstrip() + "…"
