"""Dollars for a model call. The APIs report only tokens, so prices come from the user."""

import math
from collections.abc import Iterable

from earlycall.errors import InputError
from earlycall.trajectories.dialects.chat import Chat, dig


class TokenPrices:
    def __init__(self, texts: Iterable[str] = ()) -> None:
        """Each is `[MODEL=]INPUT,CACHED,OUTPUT[,CACHE_WRITE]`, in dollars for a million tokens."""
        self._prices = dict(map(_parse, texts))

    def __bool__(self) -> bool:
        return bool(self._prices)

    def dollars(self, model: str, usage: Chat, cache_writes: int = 0) -> float | None:
        """By the longest of the names that the model's name holds."""
        name = max((name for name in self._prices if name in model.lower()), key=len, default=None)
        if name is None:
            return None
        cached = dig(usage, "prompt_tokens_details", "cached_tokens") or 0
        fresh = max(usage.get("prompt_tokens", 0) - cached - cache_writes, 0)
        tokens = (fresh, cached, usage.get("completion_tokens", 0), cache_writes)
        return sum(count * price for count, price in zip(tokens, self._prices[name], strict=True)) / 1e6


def _parse(text: str) -> tuple[str, list[float]]:
    model, _, amounts = text.rpartition("=")
    try:
        prices = [float(amount.strip().removeprefix("$")) for amount in amounts.split(",")]
    except ValueError:
        prices = []
    if len(prices) not in (3, 4) or not all(0 <= price < math.inf for price in prices):
        raise InputError(
            f"the price is {text!r}: give dollars for a million input, cached and output tokens, "
            "as in 3,0.3,15 or haiku=1,0.1,5"
        )
    return model.strip().lower(), [*prices, prices[0]][:4]
