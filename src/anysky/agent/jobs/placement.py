"""Which nodes and cards a job gets. Pure."""

from __future__ import annotations

from typing import Dict

Cards = Dict[str, float]  # device index: share

_ROUNDING = 1e-6


def take_cards(free: Cards, count: float) -> Cards | None:
    """Whole cards for a count of 1 or more. A fraction goes on the fullest card that holds it."""
    if count <= 0:
        return {}
    if count < 1:
        fitting = [card for card, share in free.items() if share >= count - _ROUNDING]
        return {min(fitting, key=free.__getitem__): count} if fitting else None
    whole = [card for card, share in free.items() if share >= 1 - _ROUNDING]
    needed = int(-(-count // 1))
    return dict.fromkeys(whole[:needed], 1.0) if len(whole) >= needed else None


def without(cards: Cards, taken: Cards) -> Cards:
    return {card: share - taken.get(card, 0) for card, share in cards.items()}


def place(free_by_node: dict[int, Cards], num_nodes: int, count: float) -> list[tuple[int, Cards]] | None:
    """The first `num_nodes` nodes with room, and the cards to use on each."""
    offers = [(node, take_cards(free, count)) for node, free in free_by_node.items()]
    chosen = [(node, cards) for node, cards in offers if cards is not None][:num_nodes]
    return chosen if len(chosen) == num_nodes else None
