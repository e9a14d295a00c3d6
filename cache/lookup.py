"""Finding and recording entries, in a writable store and the read-only ones beneath it."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ipuflow.cache.problems import DamageError
from ipuflow.cache.results import Result
from ipuflow.cache.store import ENTRIES, RECENT, Record, Store
from ipuflow.cache.values import text_digest

_REMEMBERED = 12  # keys for each stage and part


@dataclass
class Catalogue:
    """Which options a stage reads is only known once it has run. So an entry may name an option instead of a
    value, and the search then goes on under a key that includes that option's setting.
    """

    stores: list[Store]
    settings: Mapping[str, str]
    distrusted: set[tuple[str, str]] = field(default_factory=set)  # location and key of each entry found damaged

    def _with_option(self, key: str, name: str) -> str:
        return text_digest(key, name, self.settings.get(name))

    def find(self, key: str, warnings: list[str]) -> Result | None:
        for store in self.stores:
            try:
                if found := self._find_in(store, key):
                    return found
            except DamageError as damage:
                warnings.append(f"a stage will run again, because {damage.reason}")
        return None

    def _find_in(self, store: Store, key: str) -> Result | None:
        while (store.location, key) not in self.distrusted and (record := store.read_record(ENTRIES, key)):
            if store is self.stores[0]:
                store.mark_used(key)
            if "option" not in record:
                return Result(record["digest"], record, key, store)
            key = self._with_option(key, record["option"])
        return None

    def save(self, key: str, result: Result) -> None:
        """Raises OSError, and the result then lives in memory only."""
        assert result.content is not None
        store, links = self.stores[0], {}
        for name in result.record["options"]:
            links[key], key = name, self._with_option(key, name)
        record = result.record | store.write_value(result.content, result.record)
        store.write_record(ENTRIES, key, record)
        for link, name in links.items():
            store.write_record(ENTRIES, link, {"option": name})
        result.record, result.key, result.store = record, key, store

    def recent(self, stage: str, part: int | None) -> Iterator[Record]:
        """A stage's latest runs, newest first: each one's key, and what went into that."""
        for store in self.stores:
            yield from self._recent_in(store, stage, part)

    def remember(self, stage: str, part: int | None, run: Record) -> None:
        others = [each for each in self._recent_in(self.stores[0], stage, part) if each != run]
        self.stores[0].write_record(RECENT, _file_name(stage, part), {"runs": [run, *others][:_REMEMBERED]})

    @staticmethod
    def _recent_in(store: Store, stage: str, part: int | None) -> list[Record]:
        with contextlib.suppress(DamageError):
            return list((store.read_record(RECENT, _file_name(stage, part)) or {"runs": []})["runs"])
        return []


def _file_name(stage: str, part: int | None) -> str:
    return f"{re.sub(r'[^A-Za-z0-9_]', '_', stage)[:80]}-{part or 0}"
