"""A page of the reference."""

import re
from collections.abc import Iterable, Sequence


class Undescribed(Exception):
    """Some things have no description in the code."""


class Page:
    def __init__(self, title: str, introduction: str) -> None:
        self._parts = [f"# {title}", "<!-- Written by `make docs`. Edit the code, not this file. -->"]
        self._undescribed: list[str] = []
        self.add(introduction)

    def add(self, text: str) -> None:
        if text.strip():
            self._parts.append(text.strip())

    def table(self, head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        if lines := [_row(row) for row in rows]:
            self.add("\n".join([_row(head), "|---" * len(head) + "|", *lines]))

    def described(self, name: str, description: str | None) -> str:
        if not (description or "").strip():
            self._undescribed.append(name)
        return description or ""

    def finish(self) -> str:
        if self._undescribed:
            raise Undescribed(f"Describe these in the code: {', '.join(self._undescribed)}")
        return "\n\n".join(self._parts) + "\n"


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"


def codes(words: Iterable[object], separator: str = ", ") -> str:
    return separator.join(f"`{word}`" for word in words)


def link(heading: str) -> str:
    anchor = re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
    return f"[{heading}](#{anchor})"


def split_default(description: str) -> tuple[str, str]:
    """Descriptions in the code end with "Default: VALUE.", where there is one."""
    text, *default = re.split("Default: |The default is ", description, maxsplit=1)
    return text.strip(), "".join(default).removesuffix(".")
