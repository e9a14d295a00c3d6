"""The history of a pipeline's runs, which the cache keeps as notes.

    history_FILE_NAME      the latest runs of the pipelines that have one name in one file, with their totals
    overview_FILE_NAME_KEY the cycles and bytes of each operation, for the last few of those runs

FILE, NAME and KEY are digests. `fingerprint_if_new` tells whether there is anything to add, without this module.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ipuflow.cache.executor import Executor
from ipuflow.cache.problems import DamageError
from ipuflow.cache.storage.store import RECENT, Record, Store
from ipuflow.cache.values import text_digest
from ipuflow.ir.nodes import Computation
from ipuflow.ir.traced import TracedGraph
from ipuflow.passes.names import names_of, with_names
from ipuflow.profile.changes.overview import Cost, Overview, of_all_cards
from ipuflow.stages.run.recording import HISTORY_FORMAT, Stages, Subject, history_prefix, read_note

if TYPE_CHECKING:
    import pandas as pd

MOST_RUNS = 200
MOST_OVERVIEWS = 10


class PastRun(NamedTuple):
    time: str  # in ISO 8601
    origin: str  # simulated or measured
    tiles: int
    cycles: int  # of its profile, so 0 if that was off
    peak_bytes: int
    fingerprint: str  # of its packages and its results
    overview: str  # the key of its overview. Runs that differ only in their data may share one


@dataclass(frozen=True)
class History:
    store: Store
    note: str
    name: str
    runs: tuple[PastRun, ...]  # oldest first

    @staticmethod
    def of(store: Store, subject: Subject) -> "History":
        return History.read(store, subject.note, subject.name)

    @staticmethod
    def all_of(store: Store, file: Path) -> list["History"]:
        """Those of the pipelines in one file, with the one that ran last at the end."""
        notes = (name.removesuffix(".json") for name in store.names_in(RECENT) if name.startswith(history_prefix(file)))
        histories = [History.read(store, note) for note in notes]
        return sorted((history for history in histories if history.runs), key=lambda history: history.runs[-1].time)

    @staticmethod
    def read(store: Store, note: str, name: str = "") -> "History":
        """It is empty, and has this name, if there is no such note."""
        record = read_note(store, note)
        if not record or record["format"] != HISTORY_FORMAT:
            return History(store, note, name, ())
        return History(store, note, record["name"], tuple(PastRun(**run) for run in record["runs"]))

    def overview(self, run: PastRun) -> Overview | None:
        """None if it has been dropped, as those of older runs are."""
        if not (record := read_note(self.store, self._overview_note(run.overview))):
            return None
        costs = ([Cost(*row) for row in record[field]] for field in ("operations", "memory"))
        return Overview(run.origin, run.tiles, run.cycles, run.peak_bytes, *costs)

    def with_run(self, run: PastRun, overview: Overview | None) -> "History":
        """Store one more run, and its overview unless that is here already. Raises OSError."""
        if overview:
            record: Record = {"format": HISTORY_FORMAT, "operations": overview.operations, "memory": overview.memory}
            self.store.write_record(RECENT, self._overview_note(run.overview), record)
        runs = (*self.runs, run)[-MOST_RUNS:]
        listed = [past._asdict() for past in runs]
        self.store.write_record(RECENT, self.note, {"format": HISTORY_FORMAT, "name": self.name, "runs": listed})
        for key in _latest_overviews(self.runs) - _latest_overviews(runs):
            self.store.delete(f"{RECENT}/{self._overview_note(key)}.json")
        return replace(self, runs=runs)

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        runs = pd.DataFrame(self.runs, columns=PastRun._fields)
        cycles = runs.cycles.astype("Int64").where(runs.cycles > 0)
        peak_bytes = runs.peak_bytes.astype("Int64")
        columns = {
            "time": pd.to_datetime(runs.time, format="ISO8601", utc=True),
            "cycles": cycles,
            "cycles_change": cycles.diff(),
            "peak_bytes": peak_bytes,
            "peak_bytes_change": peak_bytes.diff(),
            "tiles": runs.tiles.astype("int64"),
            "simulated": runs.origin == "simulated",
        }
        return pd.DataFrame(columns)

    def _overview_note(self, key: str) -> str:
        return f"overview_{self.note.removeprefix('history_').removesuffix('-0')}_{key}-0"


def _latest_overviews(runs: Sequence[PastRun]) -> set[str]:
    return set(list(dict.fromkeys(run.overview for run in reversed(runs)))[:MOST_OVERVIEWS])


def add_run(
    executor: Executor, subject: Subject, fingerprint: str, stages: Stages, graphs: Sequence[TracedGraph | None]
) -> History:
    """`graphs` has one for each card of a replica."""
    history = History.of(executor.catalogue.stores[0], subject)
    handles = executor.resolve([*stages["profile"], *stages["package"]])
    labels = [list(graph.labels.items()) for graph in graphs if graph]
    key = text_digest([handle.digest for handle in handles], labels)[:16]
    alike = next((run for run in reversed(history.runs) if run.overview == key), None)
    stored = alike and history.overview(alike)
    overview = stored or _overview(executor, stages, graphs)
    time = datetime.now(UTC).isoformat()
    run = PastRun(time, overview.origin, overview.tiles, overview.cycles, overview.peak_bytes, fingerprint, key)
    with contextlib.suppress(OSError, DamageError):  # a store that cannot be written has been warned about
        return history.with_run(run, None if stored else overview)
    return replace(history, runs=())


def _overview(executor: Executor, stages: Stages, graphs: Sequence[TracedGraph | None]) -> Overview:
    from ipuflow.profile.changes.of_build import overview_of_build  # it imports much of the compiler

    cards = []
    for number, timeline in enumerate(stages["profile"]):
        card = number % len(graphs)
        graph = graphs[card]
        wanted = [stages[name][card] for name in (("link", "optimize", "place") if graph else ("link",))]
        times, linked, *built = executor.values([timeline, *wanted], writable=False)
        optimized, placement = built or (Computation(()), None)
        names = names_of(graph.computation) if graph else ()
        named = Computation(tuple(with_names(node, names) if node.name else node for node in optimized.nodes))
        cards.append(overview_of_build(graph, named, times, placement, linked))
    if len(cards) == 1:
        return cards[0]
    (summary,) = executor.values(stages["summary"])
    return of_all_cards(cards, summary.cycles or 0)
