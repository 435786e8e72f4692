"""A task's `ports` as numbers. Each is one port or a range, and `units.merge_ports` has sorted them."""

from collections.abc import Iterable, Iterator


def port_range(text: str) -> tuple[int, int]:
    first, _, last = text.partition("-")
    return int(first), int(last or first)


def port_ranges(ports: Iterable[str]) -> list[tuple[int, int]]:
    return [port_range(text) for text in ports]


def each_port(ports: Iterable[str]) -> Iterator[int]:
    for first, last in port_ranges(ports):
        yield from range(first, last + 1)
