"""The patterns of one ignore file, matched as git matches them.

pathspec is not used: it reads `dir/**/`, `[[:digit:]]` and `a[!x]b` otherwise than git does, and importing
it takes as long as listing thousands of files.
"""

import codecs
import re

from anysky.spec.text import encoding_of

_TOKEN = re.compile(
    rb"""\*+ | \\. | \[ [!^]?+ (?:\[:[^\]]*:\]|\\.|[^\\]) (?:\[:[^\]]*:\]|\\.|[^\]\\])*+ \] | .""",
    re.DOTALL | re.VERBOSE,
)
_NAMED_CLASSES = {
    b"alnum": rb"0-9A-Za-z",
    b"alpha": rb"A-Za-z",
    b"blank": rb" \t",
    b"cntrl": rb"\x00-\x1f\x7f",
    b"digit": rb"0-9",
    b"graph": rb"!-~",
    b"lower": rb"a-z",
    b"print": rb" -~",
    b"punct": rb"!-/:-@\[-`{-~",
    b"space": rb" \t\n\r",
    b"upper": rb"A-Z",
    b"xdigit": rb"0-9A-Fa-f",
}
_WILDCARDS = frozenset(b"*?[\\")


class _MalformedPatternError(Exception):
    """Git lets such a pattern match nothing."""


class _Matcher:
    """Finds the last of many patterns that matches a text, in one look-up and one regular expression."""

    def __init__(self, patterns: dict[int, bytes], ignore_case: bool) -> None:
        self._literals: dict[bytes, int] = {}
        self._numbers = [0]
        alternatives = []
        for number, pattern in reversed(patterns.items()):
            if _WILDCARDS.isdisjoint(pattern):
                self._literals.setdefault(pattern.lower() if ignore_case else pattern, number)
                continue
            try:
                alternatives.append(_translate(pattern) + rb"\Z()")
            except _MalformedPatternError:
                continue
            self._numbers.append(number)
        flags = re.DOTALL | (re.IGNORECASE if ignore_case else 0)
        self._match = re.compile(b"|".join(alternatives) or b"(?!)", flags).match

    def last_match(self, text: bytes) -> int:
        """The pattern's line number, or 0."""
        literal = self._literals.get(text, 0)
        found = self._match(text)
        return max(literal, self._numbers[found.lastindex or 0]) if found else literal


class IgnorePatterns:
    def __init__(self, content: bytes, ignore_case: bool = False) -> None:
        self._ignore_case = ignore_case
        self._negated: set[int] = set()
        folders_only = set()
        by_name, by_path = {}, {}
        for number, line in enumerate(_lines(content), 1):
            if not line or line.startswith(b"#"):
                continue
            if line.startswith(b"!"):
                self._negated.add(number)
                line = line[1:]
            if line.endswith(b"/"):
                folders_only.add(number)
                line = line[:-1]
            if b"/" in line:
                by_path[number] = line.removeprefix(b"/")
            else:
                by_name[number] = line
        self._for_folders = [_Matcher(patterns, ignore_case) for patterns in (by_name, by_path)]
        self._for_files = [
            _Matcher(
                {number: patterns[number] for number in sorted(patterns.keys() - folders_only)}, ignore_case
            )
            for patterns in (by_name, by_path)
        ]

    def verdict(self, path: bytes, is_folder: bool) -> bool | None:
        """True to ignore, False to keep, None if no pattern speaks. `path` starts at this file's folder."""
        if self._ignore_case:
            path = path.lower()
        by_name, by_path = self._for_folders if is_folder else self._for_files
        number = max(by_name.last_match(path.rpartition(b"/")[2]), by_path.last_match(path))
        return number not in self._negated if number else None


def _lines(content: bytes) -> list[bytes]:
    if (encoding := encoding_of(content)) != "utf-8":  # other bytes stay as they are, as in file names
        content = content.decode(encoding, "replace").encode()
    # Beside line feeds, a carriage return can be part of a name, as in macOS's `Icon\r`.
    lines = content.removeprefix(codecs.BOM_UTF8).split(b"\n" if b"\n" in content else b"\r")
    return [_without_trailing_spaces(line.removesuffix(b"\r")) for line in lines]


def _without_trailing_spaces(line: bytes) -> bytes:
    trimmed = line.rstrip(b" ")
    last_is_escaped = (len(trimmed) - len(trimmed.rstrip(b"\\"))) % 2
    return line[: len(trimmed) + last_is_escaped]


def _translate(pattern: bytes) -> bytes:
    segments: list[list[bytes]] = [[]]
    for token in (found[0] for found in _TOKEN.finditer(pattern)):
        if token in (b"[", b"\\"):  # at once, since each unclosed `[` is read to the end of the line
            raise _MalformedPatternError
        if token in (b"/", b"\\/"):
            segments.append([])
        else:
            segments[-1].append(token)
    runs = [b""]  # of segments, with a `**/` between one run and the next
    for position, segment in enumerate(segments, 1):
        is_last = position == len(segments)
        if len(segment) != 1 or not segment[0].startswith(b"**"):
            runs[-1] += _translate_segment(segment) + (b"" if is_last else b"/")
        elif is_last:
            runs[-1] += b".*"
        else:
            runs.append(b"")
    return _join_with_gaps(runs, rb"(?:[^/]*/)*")


def _translate_segment(tokens: list[bytes]) -> bytes:
    runs = [b""]
    for token in tokens:
        if token.startswith(b"*"):
            runs.append(b"")
        elif token == b"?":
            runs[-1] += b"[^/]"
        elif token.startswith(b"["):
            runs[-1] += _translate_class(token[1:-1])
        else:
            runs[-1] += re.escape(token[-1:])
    return _join_with_gaps(runs, rb"[^/]*")


def _join_with_gaps(runs: list[bytes], gap: bytes) -> bytes:
    """An inner run takes its first match and keeps it, so that `*a*a*a*a*b` cannot take exponential time."""
    if len(runs) == 1:
        return runs[0]
    inner = b"".join(b"(?>%b?%b)" % (gap, run) for run in runs[1:-1])
    return runs[0] + inner + gap + runs[-1]


def _translate_class(body: bytes) -> bytes:
    negated = body.startswith((b"!", b"^"))
    members = b""
    for name, low, high in re.findall(rb"(?s)(\[:[^\]]*:\])|(\\?.)(?:-(\\?.))?", body[negated:]):
        if not name:
            members += b"\\x%02x" % low[-1]
            if high and high[-1] > low[-1]:
                members += b"-\\x%02x" % high[-1]
        elif name[2:-2] in _NAMED_CLASSES:
            members += _NAMED_CLASSES[name[2:-2]]
        else:
            raise _MalformedPatternError
    return b"(?!/)[%b%b]" % (b"^" * negated, members)
