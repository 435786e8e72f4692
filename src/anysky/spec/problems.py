"""Collects everything that is wrong with an input, each with its place."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from msgspec import Struct

from anysky.errors import InvalidInputError
from anysky.spec.text import TextError

MAX_PROBLEMS = 100

KeyPath = tuple[str | int, ...]
Place = tuple[int, int]  # line and column, from 1


class Problem(Struct, frozen=True):
    line: int | None
    column: int | None
    message: str


class Placed:
    """A map or list that remembers where it stood in its file."""

    place: Place
    key_places: dict[str | int, Place]
    value_places: dict[str | int, Place]


class Report:
    """The problems of one file, or of one value given in Python or on the command line."""

    def __init__(self, source: str | None = None) -> None:
        self.source = source
        self.errors: list[Problem] = []
        self.warnings: list[Problem] = []
        self.document: object = None  # what key paths start from

    @property
    def full(self) -> bool:
        return len(self.errors) > MAX_PROBLEMS

    def error(self, path: KeyPath, message: str, key: str | None = None) -> None:
        """Report the value at `path`, or else that map's `key`."""
        self.error_at(self._place(path, key), _prefixed(path, message))

    def warn(self, path: KeyPath, message: str, key: str | None = None) -> None:
        self.warn_at(self._place(path, key), _prefixed(path, message))

    def error_at(self, place: Place | None, message: str) -> None:
        _add(self.errors, place, message)

    def warn_at(self, place: Place | None, message: str) -> None:
        _add(self.warnings, place, message)

    @contextmanager
    def catching(self, path: KeyPath = ()) -> Iterator[None]:
        """Record an input error raised in the block, and go on after the block."""
        try:
            yield
        except TextError as error:
            self.error_at(error.place, one_line(error))
        except InvalidInputError as error:
            self.error(path, one_line(error))

    def describe(self, problem: Problem) -> str:
        where = [str(part) for part in (self.source, problem.line, problem.column) if part is not None]
        return f"{':'.join(where)}: {problem.message}" if where else problem.message

    def warning_lines(self) -> list[str]:
        return [self.describe(problem) for problem in in_file_order(self.warnings)]

    def raise_errors(self, kind: type[InvalidInputError] = InvalidInputError) -> None:
        if self.errors:
            raise kind("\n".join(map(self.describe, in_file_order(self.errors))))

    def _place(self, path: KeyPath, key: str | None) -> Place | None:
        """The place of the value, or of the nearest thing around it that the file holds."""
        node = self.document
        place = node.place if isinstance(node, Placed) else None
        for step in path:
            if not isinstance(node, Placed) or step not in node.value_places:
                return place
            parent, node = node, node[step]  # type: ignore[index]
            named = isinstance(node, Placed) or node is None
            place = parent.key_places[step] if named else parent.value_places[step]
        if key is not None and isinstance(node, Placed):
            return node.key_places.get(key, place)
        return place


def _add(problems: list[Problem], place: Place | None, message: str) -> None:
    if len(problems) > MAX_PROBLEMS:
        return
    if len(problems) == MAX_PROBLEMS:
        message = f"There are more than {MAX_PROBLEMS} problems; the rest are not shown."
    line, column = place or (None, None)
    if (problem := Problem(line, column, message)) not in problems:
        problems.append(problem)


def _prefixed(path: KeyPath, message: str) -> str:
    dotted = "".join(f"[{step}]" if isinstance(step, int) else f".{_short(step)}" for step in path)
    return f"{dotted.removeprefix('.')}: {message}" if path else message


def _short(text: str) -> str:
    text = text if len(text) <= 80 else text[:77] + "..."
    return text if text.isprintable() else repr(text)[1:-1]


def in_file_order(problems: Iterable[Problem]) -> list[Problem]:
    return sorted(problems, key=lambda problem: (problem.line or 0, problem.column or 0))


def one_line(error: InvalidInputError) -> str:
    return f"{error.message} {error.hint}" if error.hint else error.message


def quoted(text: str) -> str:
    return f"'{_short(text)}'"


def quoted_key(key: str) -> str:
    """A mistyped `password:x` or `TOKEN=x` is read as one key, so show only what precedes the value."""
    cut = next((index for index, character in enumerate(key) if character in ":= "), len(key))
    return quoted(key if cut >= len(key) - 1 else key[: cut + 1] + "...")


def did_you_mean(word: str, choices: Iterable[str]) -> str | None:
    import difflib

    by_lower_case = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word[:80].lower(), by_lower_case, n=1, cutoff=0.7)
    return f"Did you mean '{by_lower_case[near[0]]}'?" if near else None
