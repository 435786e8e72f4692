"""Text as people save it: any common encoding, any line end."""

import codecs
import os
import re

from anysky.errors import InvalidInputError

MAX_FILE_BYTES = 1 << 20
HIDDEN = "<hidden>"  # shown in place of a secret

FilePath = str | os.PathLike[str]


class TextError(InvalidInputError):
    """A fault that stops the reading of a file. It has no place if the file could not be opened."""

    def __init__(self, message: str, hint: str | None = None, place: tuple[int, int] | None = None) -> None:
        super().__init__(message, hint)
        self.place = place


def read_text(path: FilePath) -> str:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        raise TextError("There is no such file.", "Check the path and the current folder.") from None
    except OSError as error:
        raise TextError(f"Cannot read this file: {error.strerror}.") from None
    except ValueError:
        raise TextError("No file can have this name.", "Check the path.") from None
    check_size(len(content))
    try:
        return decoded(content)
    except UnicodeDecodeError as error:
        before = decoded(content[: error.start], "replace")
        raise TextError("This is not UTF-8 text.", "Save the file as UTF-8.", place_after(before)) from None


def decoded(content: bytes, errors: str = "strict") -> str:
    """With no byte-order mark and plain line ends. Windows PowerShell's `>` writes UTF-16."""
    return plain_line_ends(content.decode(encoding_of(content), errors).lstrip("\ufeff"))


def check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        hint = "Keep data and long scripts in files of their own, under `workdir`."
        raise TextError(f"The file is larger than the limit of {MAX_FILE_BYTES >> 20} MiB.", hint, (1, 1))


def encoding_of(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # With no mark, UTF-16 shows by the zero half of its first two ASCII characters.
    if content[1:4:2] == b"\0\0":
        return "utf-16-le"
    if content[0:3:2] == b"\0\0":
        return "utf-16-be"
    return "utf-8"


def place_after(text: str) -> tuple[int, int]:
    """The line and column, from 1, of the character that follows `text`."""
    return text.count("\n") + 1, len(text) - text.rfind("\n")


def plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_text(text: str) -> str:
    """Refuse what no process argument, variable or JSON message can carry."""
    if "\0" in text:
        raise InvalidInputError("The text holds a NUL character.", "Remove it.")
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise InvalidInputError("The text is not valid UTF-8.", "Convert it, or encode it as base64.")
    return text
