"""How the judge's tokens are divided among the parts of its input."""

from collections.abc import Mapping
from typing import NamedTuple


class PartShare(NamedTuple):
    weight: float
    from_start: float
    """How much of a shortened part is its start. The rest is its end."""


PARTS = {
    "task": PartShare(4, 1.0),
    "reference": PartShare(5, 1.0),
    "earlier": PartShare(4, 0.1),
    "thought": PartShare(1, 1.0),
    "action": PartShare(4, 0.6),
    "feedback": PartShare(2, 0.3),
    "start": PartShare(2, 1.0),
}


def share_out(room: int, needs: Mapping[str, int]) -> dict[str, int]:
    """Tokens for each part, by weight. What a short part leaves goes to the others."""
    given, weight = {}, sum(PARTS[name].weight for name in needs)
    for name in sorted(needs, key=lambda name: needs[name] / PARTS[name].weight):
        given[name] = min(needs[name], int(room * PARTS[name].weight / weight))
        room, weight = room - given[name], weight - PARTS[name].weight
    return given
