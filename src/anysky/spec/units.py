"""Numbers, sizes and durations, from the text that people type."""

import math
import re
from collections.abc import Iterable, Sequence

from anysky.errors import InvalidInputError
from anysky.spec.problems import did_you_mean, quoted
from anysky.spec.resources import Amount, LocalDisk

_NUMBER = r"(?:[0-9][0-9_]{0,17}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})(?:e[-+]?[0-9]{1,2})?"
_LARGEST = 2**53  # JSON readers lose whole numbers beyond this

_SECONDS = {
    spelling: seconds
    for seconds, spellings in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for spelling in spellings.split()
}
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _to_float(digits: str) -> float:
    value = float(digits.replace("_", ""))
    if abs(value) > _LARGEST:
        raise InvalidInputError(f"{quoted(digits)} is too large.")
    return value


def parse_bool(text: str) -> bool:
    try:
        return _TRUTHS[text.strip().lower()]
    except KeyError:
        raise InvalidInputError(f"{quoted(text)} is neither true nor false.") from None


def parse_choice(text: str, choices: Sequence[str]) -> str:
    for choice in choices:
        if choice.lower() == text.strip().lower():
            return choice
    raise InvalidInputError(
        f"{quoted(text)} is not one of {', '.join(choices)}.", did_you_mean(text, choices)
    )


def parse_number(text: str, minimum: float | None = None, maximum: float | None = None) -> float:
    text = text.strip()
    if not re.fullmatch(f"[-+]?{_NUMBER}", text.lower()):
        raise InvalidInputError(f"{quoted(text)} is not a number.", "Write digits only, such as 2 or 0.5.")
    value = _to_float(text)
    if minimum is not None and value < minimum:
        raise InvalidInputError(f"{text} is too small.", f"The least is {minimum:g}.")
    if maximum is not None and value > maximum:
        raise InvalidInputError(f"{text} is too large.", f"The most is {maximum:g}.")
    return whole_if_exact(value)


def parse_integer(text: str, minimum: int | None = None, maximum: int | None = None) -> int:
    value = parse_number(text, minimum, maximum)
    if not isinstance(value, int):
        raise InvalidInputError(f"{quoted(text)} is not a whole number.")
    return value


def whole_if_exact(value: float) -> float:
    return int(value) if value == int(value) else value


def parse_duration(text: str | float, bare_unit: str = "s") -> float:
    """Seconds in `90`, `30s`, `1.5h` or `1h30m`. A number with no unit is in `bare_unit`."""
    spelling = str(text).strip().lower()
    if re.fullmatch(_NUMBER, spelling):
        spelling += bare_unit
    part = rf"({_NUMBER}) ?([a-z]{{1,7}}) ?"
    parts = re.findall(part, spelling) if re.fullmatch(f"(?>{part}){{1,6}}", spelling) else []
    if not parts or any(unit not in _SECONDS for _, unit in parts):
        hint = "Write a number and a unit (s, m, h, d or w), such as 30s, 10m or 1h30m."
        raise InvalidInputError(f"{quoted(str(text))} is not a duration.", hint)
    return whole_if_exact(sum(_to_float(digits) * _SECONDS[unit] for digits, unit in parts))


def parse_time_limit(text: str) -> float:
    seconds = parse_duration(text)
    if seconds == 0:
        raise InvalidInputError("A time limit must be more than 0.", "For no limit, leave it out.")
    return seconds


def parse_dollars(text: str) -> float:
    """`250`, `$250` or `$1,250.50`."""
    bare = text.strip().removeprefix("$")
    return parse_number(bare.replace(",", "") if re.fullmatch(r"\d{1,3}(,\d{3})+(\.\d+)?", bare) else bare, 0)


def parse_idle_time(text: str) -> float:
    """Autostop's idle time in seconds, from minutes, a duration or a boolean. -1 switches autostop off."""
    spelling = text.strip().lower()
    if spelling in _TRUTHS:
        return 0 if _TRUTHS[spelling] else -1
    return -1 if re.fullmatch(f"-{_NUMBER}", spelling) else parse_duration(text, bare_unit="m")


def _gibibytes(spelling: str) -> float | None:
    match = re.fullmatch(f"({_NUMBER}) ?(?:([kmgtp])i?b?)?", spelling.strip().lower())
    if not match:
        return None
    return _to_float(match[1]) * 1024.0 ** ("kmgtp".index(match[2] or "g") - 2) or None


def parse_size(text: str) -> int:
    """Whole GiB, rounded up, in `100`, `100GB` or `1Ti`. Every unit is a power of 1024."""
    size = _gibibytes(text)
    if size is None:
        raise InvalidInputError(f"{quoted(text)} is not a size.", "Write GB above 0, such as 100 or 1TB.")
    return math.ceil(size)


def parse_cpus(text: str) -> Amount:
    match = re.fullmatch(rf"({_NUMBER}) ?(\+)?", text.strip().lower())
    if not match or not _to_float(match[1]):
        hint = "Write 4 for exactly four, or 4+ for at least four."
        raise InvalidInputError(f"{quoted(text)} is not a number of vCPUs.", hint)
    return Amount(_to_float(match[1]), at_least=bool(match[2]))


def parse_memory(text: str) -> Amount:
    spelling = text.strip().lower()
    suffix = spelling[-1:] if spelling.endswith(("+", "x")) else ""
    size = _gibibytes(spelling.removesuffix(suffix))
    if size is None:
        hint = "Write 16 or 16GB for exactly that, 16+ for at least that, or 4x for 4 GB per vCPU."
        raise InvalidInputError(f"{quoted(text)} is not an amount of memory.", hint)
    return Amount(size, at_least=suffix == "+", per_cpu=suffix == "x")


def parse_local_disk(text: str) -> LocalDisk:
    match = re.fullmatch(r"(?:(nvme|ssd)(?::|$))?([^+]*)(\+)?", text.strip().lower())
    size = _gibibytes(match[2] or "100") if match and (match[1] or match[2]) else None
    if not match or size is None:
        hint = "Write a kind (nvme or ssd), a size, or both, such as nvme:1000+."
        raise InvalidInputError(f"{quoted(text)} is not a local disk.", hint)
    amount = Amount(size, at_least=bool(match[3]) or not match[2])
    return LocalDisk("ssd" if match[1] == "ssd" else "nvme", amount)


def parse_port_ranges(text: str) -> list[tuple[int, int]]:
    ranges = []
    for part in text.split(","):
        match = re.fullmatch("([0-9]{1,5})(?: ?- ?([0-9]{1,5}))?", part.strip())
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= first <= last <= 65535:
            hint = "Write a number from 1 to 65535, or a rising range such as 8000-8010."
            raise InvalidInputError(f"{quoted(part.strip())} is not a port.", hint)
        ranges.append((first, last))
    return ranges


def merge_ports(texts: Iterable[str]) -> tuple[str, ...]:
    """Ports in rising order, with neighbours joined into ranges."""
    merged: list[list[int]] = []
    for first, last in sorted(span for text in texts for span in parse_port_ranges(text)):
        if merged and first <= merged[-1][1] + 1:
            merged[-1][1] = max(last, merged[-1][1])
        else:
            merged.append([first, last])
    return tuple(str(first) if first == last else f"{first}-{last}" for first, last in merged)


def parse_deadline(text: str) -> dict[str, float]:
    """`at` for a date and time, local unless it names a zone, or `within` for a duration."""
    if not re.match(r"\s*\d{4}-", text):
        return {"within": parse_time_limit(text)}
    import datetime

    try:
        return {"at": datetime.datetime.fromisoformat(text.strip().upper()).timestamp()}
    except (ValueError, OverflowError, OSError):
        raise InvalidInputError(
            f"{quoted(text)} is not a date and time.", "Write 2030-01-31T09:00Z, or a duration such as 36h."
        ) from None
