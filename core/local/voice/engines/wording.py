"""What a sentence of Markdown sounds like."""

import re
import textwrap
import unicodedata

from markdown_it import MarkdownIt
from markdown_it.token import Token

LONGEST_PHRASE = 400  # Piper's time and memory grow faster than a phrase's length.
MARKDOWN = MarkdownIt("commonmark")
NAME = re.compile(r"[\w./~-]{1,40}")
URL = re.compile(r"\bhttps?://(?:[^\s/]*@)?(?:www\.)?([\w.-]*\w)\S*?(?=[.,;:!?)]*(?:\s|$))")
# Emphasis that spans sentences has lost its partner. Piper would take [[this]] as phonemes.
LEFTOVER_MARKUP = re.compile(r"\[\^\w+\]|(?<!\d )(?<!\d)\*+|\*+(?! ?\d)|~~|[_`\[\]]")


def phrases(sentence: str) -> list[str]:
    """The words to say, in pieces of a size that Piper handles well."""
    tokens = MARKDOWN.parseInline(sentence)[0].children or []
    text = URL.sub(r"\1", "".join(map(_words, tokens)))
    text = LEFTOVER_MARKUP.sub(" ", "".join(map(_pronounceable, text)))
    text = ", ".join(cell.strip() for cell in text.split("|") if cell.strip())
    pieces = textwrap.wrap(" ".join(text.split()), LONGEST_PHRASE)
    return [piece for piece in pieces if any(map(str.isalnum, piece))]


def _words(token: Token) -> str:
    if token.type == "text":
        return token.content
    if token.type == "code_inline":
        # A name is part of the sentence; a command or an expression is code.
        return token.content if NAME.fullmatch(token.content) else " "
    return " " if token.type == "html_inline" else ""


def _pronounceable(character: str) -> str:
    """Drops emoji, box drawing and control characters, which would be read out or refused."""
    is_dropped = unicodedata.category(character) in ("So", "Cc", "Cs", "Co", "Cn")
    return " " if is_dropped and character != "°" else character
