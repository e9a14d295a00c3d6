"""`ipuflow cache ls`, `verify` and `gc`."""

import json
import sys
from collections import defaultdict
from datetime import datetime

from ipuflow.base.redaction import redacted
from ipuflow.base.text import counted
from ipuflow.cache.storage import maintenance, quota
from ipuflow.cache.storage.store import FORMAT, Store, default_location
from ipuflow.cli.display import print_table, show, size_text


def list_entries(location: str | None, as_json: bool) -> None:
    store = Store(location or default_location())
    inventory = maintenance.take_inventory(store)
    sizes = inventory.entry_sizes()
    total = inventory.total_bytes()
    limit = quota.limit_of(store)
    if as_json:
        entries = [
            {"key": entry.key, "stage": entry.stage, "value": entry.digest, "bytes": sizes[entry.key]}
            for entry in inventory.entries
        ]
        sums = {"bytes": total, "other_bytes": total - sum(sizes.values()), "max_bytes": limit}
        print(json.dumps({"format": FORMAT, **sums, "entries": entries}))
        return

    by_stage = defaultdict(list)
    for entry in inventory.entries:
        by_stage[entry.stage].append(entry)
    rows = []
    for stage, own in sorted(by_stage.items()):
        last_used = f"{datetime.fromtimestamp(own[0].last_used):%Y-%m-%d %H:%M}"
        rows.append((stage, f"{len(own):,}", size_text(sum(sizes[entry.key] for entry in own)), last_used))
    others = {
        "(items)": inventory.item_files(),
        "(history)": inventory.history + inventory.bookkeeping,
        "(unused)": inventory.unused,
    }
    for label, files in others.items():
        if files:
            rows.append((label, "", size_text(maintenance.size_of(files)), ""))
    print_table(sys.stdout, ("stage", "entries", "size", "last used"), rows, numeric=(1, 2))
    of_limit = "" if limit is None else f" of at most {size_text(limit)}"
    _print_line(f"\n{store.location}: {_entries(len(sizes))}, {size_text(total)}{of_limit}")


def verify(location: str | None) -> bool:
    store = Store(location or default_location())
    inventory = maintenance.take_inventory(store)
    entries = inventory.entries
    count = 0
    for entry, reason in maintenance.damaged(store, entries):
        _print_line(f"{entry.stage} {entry.key[:12]}: {reason}")
        maintenance.remove(store, entry.file)
        count += 1
    for file, reason in maintenance.damaged_packs(store, inventory.packs):
        _print_line(reason)
        maintenance.remove(store, file)
        count += 1
    dropped = " and dropped; they will be rebuilt" if count else ""
    _print_line(f"{store.location}: {_entries(len(entries))} checked, {count:,} damaged{dropped}")
    return not count


def collect(location: str | None, max_size: str | None) -> None:
    store = Store(location or default_location())
    limit = quota.limit_of(store) if max_size is None else quota.parse_size(max_size, "--max-size")
    deleted, kept = maintenance.collect(store, limit)
    _print_line(f"{store.location}: {_entries(deleted)} deleted, {size_text(kept)} kept")


def _entries(count: int) -> str:
    return counted(count, "entry", "entries")


def _print_line(text: str) -> None:
    show(redacted(text))
