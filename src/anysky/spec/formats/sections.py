"""What the sections of a config file are built from."""

from collections.abc import Mapping

from anysky.spec.formats.values import WORD
from anysky.spec.records import Field, Record
from anysky.spec.shapes import Shape, one_or_many

# A key that has an effect is a Field, whose description goes into docs/reference/config.md.
Fields = Mapping[str, Field | Shape]
# The keys that a task may also set, and the keys that only a config file may.
Section = tuple[Fields, Fields]

NAMES = one_or_many(WORD)


def section(fields: Fields) -> Record:
    """A key with no value unsets what a weaker layer set."""
    return Record(fields, keeps_null=True)


def each(shape: Shape, names: str) -> Fields:
    return dict.fromkeys(names.split(), shape)
