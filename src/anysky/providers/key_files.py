"""Finds and reads the files in which a cloud's users keep their credentials. No error quotes their text."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from typing import Any, Literal

from anysky.providers.errors import CredentialsError, NotSetUp
from anysky.spec.cloud import Cloud
from anysky.spec.text import MAX_FILE_BYTES, TextError, decoded
from anysky.spec.yaml_documents import parse_foreign

# `ini` is also for `name = value` lines under no section, as in a .env file. `plain` is the key alone.
Format = Literal["ini", "json", "plain", "toml", "yaml"]
# `document` keeps it after a bare value, since a pass phrase may look so. No key does.
_COMMENT = re.compile(r"\s[#;].*")
_QUOTED = re.compile(r"""(['"])(.*?)\1(?:\s+[#;].*)?""")


def located(path: str, variables: Mapping[str, str]) -> str | None:
    """With `~` or a leading `$VARIABLE` filled in from the caller's. None if that variable is not set."""
    first, slash, rest = path.partition("/")
    if first != "~" and not first.startswith("$"):
        return path
    start = variables.get("HOME" if first == "~" else first[1:])
    return start + slash + rest if start else None


def has_sign_of_credentials(cloud: Cloud, variables: Mapping[str, str]) -> bool:
    """True for a cloud that declares no signs, since only its driver can tell."""
    return (
        not (cloud.key_variables or cloud.key_files)
        or any(variables.get(name) for name in cloud.key_variables)
        or any(os.path.exists(located(path, variables) or "") for path in cloud.key_files)
    )


def not_set_up(cloud: Cloud) -> NotSetUp:
    return NotSetUp("no credentials were found", cloud.set_up)


class KeyFiles:
    def __init__(self, cloud: Cloud, variables: Mapping[str, str]) -> None:
        self._cloud = cloud
        self._variables = variables

    def text(self, path: str) -> str | None:
        """None if there is no such file."""
        try:
            with open(located(path, self._variables) or "", "rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise self.fault(f"cannot read {path}: {error.strerror}") from None
        if len(data) > MAX_FILE_BYTES:
            raise self.fault(f"{path} is too large to be a file of credentials")
        return decoded(data, "replace")

    def document(self, path: str, format: Format) -> dict[str, Any] | None:
        """None if there is no such file. An ini file's names are in lower case, and its sections are not."""
        if (text := self.text(path)) is None:
            return None
        try:
            found, place = _PARSERS[format](text) if text.strip() else {}, ""
        except (ValueError, TextError, RecursionError) as error:
            found, place = None, f", at line {line}" if (line := _line_of(error)) else ""
        if not isinstance(found, dict):
            raise self.fault(f"{path} is not valid {format.upper()}{place}")
        return found

    def find(self, *sources: str | tuple[str, ...]) -> str | None:
        """From the first source that has it: a variable's name, or (path, format, field, subfield, ...)."""
        for source in sources:
            value: Any
            if isinstance(source, str):
                where, value = source, self._variables.get(source)
            else:
                where, format, *fields = source
                value = self.document(where, format)  # type: ignore[arg-type]
                for field in fields or [""]:
                    value = value.get(field) if isinstance(value, dict) else None
                if format == "ini" and isinstance(value, str):
                    value = _COMMENT.sub("", value)
            if text := str(value).strip() if isinstance(value, str | int) else "":
                if not (text.isascii() and text.isprintable()):
                    raise self.fault(f"the value in {where} has a line break or another odd character")
                return text
        return None

    def require(self, what: str, *sources: str | tuple[str, ...]) -> str:
        if (found := self.find(*sources)) is not None:
            return found
        for path in (source[0] for source in sources if isinstance(source, tuple)):
            if self.text(path) is not None:
                raise NotSetUp(f"{path} has no {what}", self._cloud.set_up)
        if has_sign_of_credentials(self._cloud, self._variables):
            raise NotSetUp(f"no {what} was found", self._cloud.set_up)
        raise not_set_up(self._cloud)

    def fault(self, message: str) -> CredentialsError:
        return CredentialsError(message, self._cloud.set_up)


def _line_of(error: Exception) -> int | None:
    if isinstance(error, TextError):
        return error.place[0] if error.place else None
    lines = re.findall(r"line (\d+),? column \d+", str(error))  # as json and tomllib say it
    return int(lines[-1]) if lines else None


def _parse_ini(text: str) -> dict[str, Any]:
    whole: dict[str, Any] = {}
    section = whole
    for line in map(str.strip, text.splitlines()):
        if title := re.fullmatch(r"\[(.+)\]", _COMMENT.sub("", line).rstrip()):
            section = whole[title[1].strip()] = {}
        elif setting := re.fullmatch(r"(?:export\s+)?([\w.-]+)\s*[=:]\s*(.*)", line):
            quoted = _QUOTED.fullmatch(setting[2])
            section[setting[1].lower()] = quoted[2] if quoted else setting[2]
    return whole


_PARSERS: dict[str, Callable[[str], Any]] = {
    "ini": _parse_ini,
    "json": json.loads,
    "plain": lambda text: {"": text},
    "toml": tomllib.loads,
    "yaml": parse_foreign,
}
