"""`ipuflow cache ls`, `verify` and `gc`."""

import json
import re
import sys
from datetime import datetime
from itertools import groupby

from ipuflow.cache import maintenance
from ipuflow.cache.problems import CacheError
from ipuflow.cache.store import ENTRIES, FORMAT, Store, default_location
from ipuflow.cli.display import print_table, size_text


def list_entries(location: str | None, as_json: bool) -> None:
    store = Store(location or default_location())
    entries = maintenance.entries(store)
    if as_json:
        listed = [
            {"key": each.key, "stage": each.stage, "value": each.digest, "bytes": maintenance.total_bytes([each])}
            for each in entries
        ]
        print(json.dumps({"format": FORMAT, "bytes": maintenance.total_bytes(entries), "entries": listed}))
        return
    rows = []
    for stage, group in groupby(sorted(entries, key=lambda entry: entry.stage), lambda entry: entry.stage):
        own = list(group)
        used = f"{datetime.fromtimestamp(own[0].last_used):%Y-%m-%d %H:%M}"
        rows.append((stage, f"{len(own):,}", size_text(maintenance.total_bytes(own)), used))
    print_table(sys.stdout, ("stage", "entries", "size", "last used"), rows, numeric=(1, 2))
    print(f"\n{store.location}: {len(entries):,} entries, {size_text(maintenance.total_bytes(entries))}")


def verify(location: str | None) -> bool:
    store = Store(location or default_location())
    entries, count = maintenance.entries(store), 0
    for entry, reason in maintenance.damaged(store, entries):
        print(f"{entry.stage} {entry.key[:12]}: {reason}")
        maintenance.remove(store, f"{ENTRIES}/{entry.key}.json")
        count += 1
    print(
        f"{store.location}: {len(entries):,} entries checked, {count:,} damaged"
        + " and dropped; they will be rebuilt" * bool(count)
    )
    return not count


def collect(location: str | None, max_size: str | None) -> None:
    limit, store = None if max_size is None else _parse_size(max_size), Store(location or default_location())
    deleted, kept = maintenance.collect(store, limit)
    print(f"{store.location}: {deleted:,} entries deleted, {size_text(kept)} kept")


def _parse_size(text: str) -> int:
    found = re.fullmatch(r"(\d{1,18}(?:\.\d*)?)\s*(?:([kmgt])(i?))?b?", text.strip().lower())
    if not found:
        raise CacheError(f'--max-size takes a size such as 500MB or 2GiB, not "{text}"')
    return int(float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " "))
