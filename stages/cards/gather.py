"""What the cards' stages give, put together or taken apart."""

from typing import Any

from ipuflow.cache.artifacts import stage
from ipuflow.formats.cards.wiring import Wiring
from ipuflow.stages.run.load import Run


@stage
def card_set(wiring: Wiring, packages: list[bytes]) -> bytes:
    """The .ipucards file."""
    from ipuflow.formats.cards.card_set import card_set_bytes

    return card_set_bytes(wiring, packages)


@stage
def by_card(values: list[Any]) -> list[Any]:
    return values


@stage
def card_run(run: Run, card: int) -> Run:
    return run.cards[card]
