"""Picks pools or services by the names that a user typed."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from anysky.errors import NotFoundError
from anysky.spec.problems import did_you_mean


def matching(
    names: Sequence[str],
    patterns: Sequence[str],
    noun: str,
    lister: str,
    missing: type[NotFoundError] = NotFoundError,
) -> list[str]:
    """With no pattern, all of them. A name with no wildcard must exist."""
    for pattern in patterns:
        if pattern not in names and not {*"*?["} & {*pattern}:
            hint = did_you_mean(pattern, names) or f"`{lister}` lists the {noun}s."
            raise missing(f"There is no {noun} named {pattern}.", hint)
    return [name for name in names if not patterns or any(fnmatchcase(name, each) for each in patterns)]


def as_list(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())
