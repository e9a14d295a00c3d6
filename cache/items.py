"""Stages that are applied to many items. Each item has a key of its own, and they are stored together, as a pack."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

from ipuflow.cache.catalogue import Catalogue
from ipuflow.cache.problems import DamageError
from ipuflow.cache.results import literal
from ipuflow.cache.storage.store import Record
from ipuflow.cache.values import text_digest


def item_keys(code: str, items: Sequence[tuple[Any, ...]]) -> list[str]:
    """An argument that several items share is hashed once."""
    distinct = {id(argument): argument for item in items for argument in item}
    digests = {identity: literal(argument, "an item").digest for identity, argument in distinct.items()}
    return [text_digest(code, [digests[id(argument)] for argument in item])[:32] for item in items]


def earlier_items(catalogue: Catalogue, runs: Iterable[Record], wanted: set[str]) -> dict[str, Any]:
    """By key, the items of the packs that some earlier runs made, as far as they hold any that are wanted."""
    values: dict[str, Any] = {}
    for run in runs:
        missing = wanted - set(values)
        pack = catalogue.find(run["key"], []) if missing else None
        if pack and not pack.is_rejection and missing.intersection(pack.record["items"]):
            with contextlib.suppress(DamageError):
                values |= zip(pack.record["items"], pack.value(writable=False), strict=True)
    return values
