"""Dataframes and exports of made-up profiles, whose answers can be worked out by hand."""

import csv
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import vectors
from helpers import ROOT
from sample_files.profiles import encoded, sample, saved

import ipuflow as ipu
from ipuflow.formats.cards.activities import CardActivity
from ipuflow.formats.profile_file import KINDS

TABLES = ("steps", "operations", "exchanges", "memory", "loops", "stages")


@pytest.fixture
def two_tiles(tmp_path):
    """Tile 0 computes "=1+1" for 100 cycles and tile 2 for 20; they exchange, and then both work on "b"."""
    receives = [{"kind": "receive", "startCycle": 2, "endCycle": 12}, {"kind": "send", "startCycle": 0, "endCycle": 3}]
    reason = [{"name": "reason", "value": "@gather"}, {"name": "block", "value": "16"}]

    def tile(begin, busy, **exchange):
        edges = 2**32 - 50 + np.array([begin, begin + busy, 130, 170])
        steps = [
            ("compute", "=1+1", {"kernel": "k"}),
            ("exchange", "b", {"metadata": reason, **exchange}),
            ("compute", "b", {}),
        ]
        return [sample(*edges[n : n + 2].tolist(), kind, name, n, **more) for n, (kind, name, more) in enumerate(steps)]

    tiles = {0: tile(0, 100), 2: tile(10, 20, exchangeActivities=receives, exchangeEventCycles=20)}
    return ipu.Profile.read(saved(tmp_path / "two.capnp", tiles))


def test_steps(two_tiles):
    steps = two_tiles.steps
    assert steps.tile.tolist() == [0, 0, 0, 1, 1, 1]  # physical 2 is logical 1
    assert steps.start.tolist() == [0, 100, 130, 10, 30, 130]
    assert steps.cycles.tolist() == [100, 30, 40, 20, 100, 40]
    assert steps.waiting.tolist() == [0, 0, 0, 0, 70, 0]
    assert steps.loc[4, ["kind", "cause", "metadata"]].tolist() == ["exchange", "@gather", "block=16"]
    assert set(steps.select_dtypes("number").dtypes) == {np.dtype(np.int64)}
    assert (two_tiles.simulated, two_tiles.cycles, two_tiles.clock_hz) == (False, 160, 1_500_000_000)


def test_operations_and_exchanges(two_tiles):
    operations = two_tiles.operations.set_index("operation")
    assert operations[["cycles", "compute_cycles", "exchange_cycles", "waiting"]].T.to_dict("list") == {
        "=1+1": [90, 90, 0, 35],  # of cycles 10 to 100, the second tile waits for 70
        "b": [70, 40, 30, 0],
    }
    assert operations.imbalance.tolist() == pytest.approx([100 / 60, 1])
    assert operations.flops.isna().all()
    assert two_tiles.exchanges[["sender", "receiver", "bytes", "start", "end"]].to_numpy().tolist() == [
        [-1, 1, 40, 102, 112]
    ]


def test_times_go_on_through_many_wraps(tmp_path, rng):
    edges = 2**32 - 9 + np.cumsum(np.hstack([rng.integers(50, size=(3, 1)), rng.integers(2**32, size=(3, 9))]), axis=1)
    tiles = {tile: [sample(*row[n : n + 2], phase=n) for n in range(9)] for tile, row in enumerate(edges.tolist())}
    steps = ipu.Profile.read(saved(tmp_path / "long.capnp", tiles)).steps
    assert steps.start.tolist() == (edges[:, :-1] - edges.min()).ravel().tolist()
    assert steps.end.tolist() == (edges[:, 1:] - edges.min()).ravel().tolist()


@pytest.mark.parametrize("case", vectors.load("profile-expected.json")["files"], ids=lambda case: case["file"])
def test_another_programs_profile_survives_saving(tmp_path, case):
    profile = ipu.Profile.read(vectors.FOLDER / case["file"])
    samples = [each for tile in case["contents"]["tiles"] for each in tile["samples"]]
    assert profile.steps.start.tolist() == [(each["startCycle"] - case["cycleOrigin"]) % 2**32 for each in samples]
    assert profile.cycles == profile.operations.cycles.sum() == case["queries"][0]["result"]["profileSpanCycles"]
    profile.write(tmp_path / "again.capnp")
    for table in TABLES:
        profile.write(tmp_path / "table.parquet", table)
        expected = getattr(profile, table)
        pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "table.parquet"), expected)
        pd.testing.assert_frame_equal(getattr(ipu.Profile.read(tmp_path / "again.capnp"), table), expected)
    assert repr(pickle.loads(pickle.dumps(profile))) == repr(profile)


@pytest.mark.parametrize("rounds", [15, pytest.param(600, marks=pytest.mark.slow)])
def test_any_stamps_and_numbers_can_be_shown(tmp_path, rng, rounds):
    """Tiles may repeat or not exist, and samples may overlap or come in any order."""

    def word():
        return int(rng.choice([0, 1, 2, 1471, 2**31, 2**32 - 1, rng.integers(2**32)]))

    def random_sample():
        activity = {"kind": "receive", "startCycle": word(), "endCycle": word()}
        more = {"epoch": word(), "exchangeEventCycles": word(), "exchangeActivities": [activity], "kernel": "k"}
        return sample(word(), word(), str(rng.choice(KINDS)), str(rng.choice(["", "a"])), word(), **more)

    for _ in range(rounds):
        tiles = [
            {"physicalTile": word(), "samples": [random_sample() for _ in range(rng.integers(4))]}
            for _ in range(rng.integers(4))
        ]
        (tmp_path / "p").write_bytes(encoded({"clockHz": word(), "tiles": tiles}))
        profile = ipu.Profile.read(tmp_path / "p")
        assert profile.steps.cycles.tolist() == [
            (each["endCycle"] - each["startCycle"]) % 2**32 for tile in tiles for each in tile["samples"]
        ]
        assert (profile.operations.cycles >= 0).all()
        assert not profile.compare(profile).change.any()
        for suffix in ("html", "pftrace", "json"):
            profile.write(tmp_path / f"shown.{suffix}")


def test_several_cards_are_saved_together(two_tiles, tmp_path):
    other = ipu.Profile.read(saved(tmp_path / "one.capnp", {0: [sample(0, 70, operation="alone")]}))
    sent = CardActivity(0, "run", 0, 0, "send", "h", 1, 4096, 0, 1e-6, 4e-5)
    ipu.Profile._of_cards([two_tiles, other], [sent], 230).write(tmp_path / "cards.capnp")
    profile = ipu.Profile.read(tmp_path / "cards.capnp")
    assert profile.totals("card").set_index("card").cycles.to_dict() == {0: 160, 1: 70}
    assert profile.activities.to_dict("records") == [sent._asdict()]
    assert (profile.cycles, profile.card(0).cycles, profile.card(1).cycles) == (230, 160, 70)
    profile.write(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events if event["ph"] == "X" and event["pid"] == 2] == ["alone: compute"]
    with pytest.raises(ipu.Error, match="card's number"):
        profile.card(2)


def test_a_stored_profile_of_two_cards_and_ten_layers():
    profile = ipu.Profile.read(ROOT / "tests/fixtures/0.2.0/cards-profile.capnp")
    products = profile.totals(["card", "kind", "layer"]).query("kind == 'matmul'")
    assert products[["card", "layer"]].to_numpy().tolist() == [[layer // 5, f"blocks.{layer}"] for layer in range(10)]
    assert set(products.flops) == {3 * 2 * 16 * 32 * 32}
    assert profile.cycles == profile.activities.cycles.sum() == profile.operations.cycles.sum()


def test_formulas_stay_text_in_csv(two_tiles, tmp_path):
    two_tiles.write(tmp_path / "steps.csv")
    with (tmp_path / "steps.csv").open(newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert [(row["operation"], row["cause"]) for row in rows[:2]] == [("'=1+1", ""), ("b", "'@gather")]
    assert two_tiles.steps.operation[0] == "=1+1"


def test_perfetto_traces(two_tiles, tmp_path):
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

    expected = [("=1+1: k", 7, 20, 20), ("sync", 20, 67, 70), ("b: exchange", 67, 87, 30), ("b: compute", 87, 113, 40)]
    two_tiles.write(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    (thread,) = (each["tid"] for each in events if each["args"].get("name") == "tile 1 (physical 2)")
    assert expected == [
        (each["name"], round(1000 * each["ts"]), round(1000 * (each["ts"] + each["dur"])), each["args"]["cycles"])
        for each in events
        if each["ph"] == "X" and each["tid"] == thread
    ]

    two_tiles.write(tmp_path / "trace.pftrace")
    packets = Trace.FromString((tmp_path / "trace.pftrace").read_bytes()).packet
    (track,) = (
        each.track_descriptor.uuid for each in packets if "physical 2" in each.track_descriptor.thread.thread_name
    )
    own = [each for each in packets if each.track_event.track_uuid == track]
    assert [each.track_event.type for each in own] == [TrackEvent.TYPE_SLICE_BEGIN, TrackEvent.TYPE_SLICE_END] * 4
    assert expected == [
        (begin.track_event.name, begin.timestamp, end.timestamp, begin.track_event.debug_annotations[-1].uint_value)
        for begin, end in zip(own[::2], own[1::2], strict=True)
    ]
