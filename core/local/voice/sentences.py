"""Cuts streamed Markdown into sentences, leaving out code blocks and block markers."""

import re

LONG_SENTENCE = 300  # Characters. Beyond this, speech starts without waiting for the full stop.
LONGEST_SENTENCE = 2000  # Beyond this, not even an open bracket or backtick holds it back.

TOKEN = re.compile(r"\n|[^\S\n]{1,200}|[^\s。！？]{1,200}[。！？]?|[。！？]")
QUOTE_OR_HEADING = re.compile(r">+|#{1,6}")
BULLET = re.compile(r"[-*+•]|\[[xX]\]")
NUMBER = re.compile(r"\d{1,9}[.)]")
FENCE = re.compile(r">*(`{3,}(?!.*`)|~{3,})")
LINK_DEFINITION = re.compile(r"\[[^\]^]+\]:")
ENDING = re.compile(r"[.!?…。！？][\"'”’)\]*_~]*$")
ABBREVIATION = re.compile(r"\W*((\w\.){2,}|[A-Z]\.|(Mrs?|Ms|Dr|Prof|St|Fig|vs|cf|approx)\.)")
CODE_SPAN = re.compile(r"(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)")


class Sentences:
    """Works a word at a time, so the result does not depend on how the text arrives."""

    def __init__(self) -> None:
        self._unfinished = ""
        self._sentence = ""
        self._ready: list[str] = []
        self._fence = ""  # The marker that opened the code block we are in.
        self._in_list = False
        self._after_prose = False
        self._start_line()

    def feed(self, text: str) -> list[str]:
        """The sentences that `text` completes. They keep their inline markup."""
        tokens = TOKEN.findall(self._unfinished + text)
        may_grow = tokens and tokens[-1][-1] not in "\n。！？"
        self._unfinished = tokens.pop() if may_grow else ""
        for token in tokens:
            if token == "\n":
                self._end_line()
            elif not token.isspace():
                self._add_word(token)
            elif self._is_prose:
                self._sentence += " "
            elif not self._words:
                self._indent += len(token.expandtabs(4))
        ready, self._ready = self._ready, []
        return ready

    def finish(self) -> list[str]:
        return self.feed("\n")

    def _start_line(self) -> None:
        self._indent = self._words = 0
        self._is_prose = self._is_skipped = self._opens_fence = self._closes_fence = False

    def _end_line(self) -> None:
        self._end_sentence()
        if self._closes_fence:
            self._fence = ""
        self._after_prose = self._is_prose
        self._start_line()

    def _add_word(self, word: str) -> None:
        if self._fence:
            self._add_code(word)
        elif self._is_prose:
            self._add_prose(word)
        elif not self._is_skipped:
            self._add_leading_word(word)
        self._words += 1

    def _add_code(self, word: str) -> None:
        if self._opens_fence:
            if "`" in word and "`" in self._fence:  # It was ```a code span``` after all.
                self._fence, self._is_prose = "", True
        elif self._is_skipped or word.strip(">"):
            marker = word.lstrip(">")
            self._closes_fence = (
                not self._is_skipped
                and marker.startswith(self._fence)
                and not marker.strip(self._fence[0])
            )
            self._is_skipped = True

    def _add_leading_word(self, word: str) -> None:
        if not self._words and not self._indent:
            self._in_list = False
        is_indented_code = self._indent >= 4 and not (self._in_list or self._after_prose)
        if fence := FENCE.match(word):
            self._fence, self._opens_fence = fence[1], True
        elif is_indented_code or LINK_DEFINITION.fullmatch(word):
            self._is_skipped = True
        elif BULLET.fullmatch(word):
            self._in_list = True
        elif NUMBER.fullmatch(word):
            self._in_list = True
            self._sentence = f"{word[:-1]}: "
        elif not QUOTE_OR_HEADING.fullmatch(word):
            self._is_prose = True
            self._add_prose(word)

    def _add_prose(self, word: str) -> None:
        self._sentence += word
        is_last = ENDING.search(word) and not ABBREVIATION.fullmatch(word)
        length = len(self._sentence)
        if length > LONGEST_SENTENCE or ((is_last or length > LONG_SENTENCE) and self._is_closed()):
            self._end_sentence()

    def _is_closed(self) -> bool:
        """False inside a code span or a link's text."""
        outside = CODE_SPAN.sub("", self._sentence)
        return "`" not in outside and outside.count("[") <= outside.count("]")

    def _end_sentence(self) -> None:
        sentence, self._sentence = self._sentence.strip(), ""
        if any(map(str.isalnum, sentence)):
            self._ready.append(sentence)
