"""Ways to give many tiles the same words."""

from collections.abc import Mapping

from ipuflow.base.arguments import addresses_by_tile, whole_number
from ipuflow.exchange.transfers import ExchangeError, Transfer, check_tiles

METHODS = ("multicast", "serialized", "tree")


def fan_out(
    sender: int,
    source_address: int,
    destinations: Mapping[int, int],
    count: int,
    method: str = "multicast",
    branching: int = 2,
) -> list[Transfer]:
    """Transfers for `schedule`: one multicast, a send to each receiver in turn, or a tree of relays.

    In a tree, the sender and then each receiver passes its copy on to `branching` others.
    """
    destinations = addresses_by_tile("destinations", destinations)
    check_tiles(whole_number("the sender", sender), destinations)
    if method not in METHODS:
        raise ExchangeError(f"there is no fan-out called {method!r}; choose one of {', '.join(METHODS)}")
    if whole_number("branching", branching) < 1:
        raise ExchangeError(f"each tile of a tree serves at least one other, not {branching}")
    if method == "multicast":
        return [(sender, source_address, destinations, count)]
    holders = [(sender, source_address), *destinations.items()]
    served = branching if method == "tree" else len(destinations)
    return [(*holders[number // served], dict([holder]), count) for number, holder in enumerate(holders[1:])]
