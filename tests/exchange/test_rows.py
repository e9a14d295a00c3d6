import zlib

import numpy as np
import pytest
import vectors

from ipuflow import exchange
from ipuflow.base.arrays import ints
from ipuflow.exchange import host
from ipuflow.exchange.messages import messages_of
from ipuflow.exchange.rows import encode_rows
from ipuflow.exchange.transfers import Transfers
from ipuflow.target import fabric
from ipuflow.target.chip import physical_tiles

PLANS = vectors.load("exchange-plans.json")
PHASES = vectors.load("exchange-phases.json")["phases"]


def canonical(case):
    if case["kind"] == "point":
        return exchange.point_to_point(case["sender"], case["receivers"][0], case["count"])
    destinations = dict(zip(case["receivers"], case["destination_addresses"], strict=True))
    rows = exchange.paired_multicast if case["kind"] == "paired" else exchange.multicast
    return rows(case["sender"], case["source_address"], destinations, case["count"], case["offset"])


def test_every_route_has_its_known_timing_and_direction():
    sender, receiver = np.ogrid[:1472, :1472]
    assert zlib.crc32((fabric.send_to_select(sender, receiver) + 128).astype(np.uint8)) == 0x00AAC874
    assert zlib.crc32(fabric.direction(sender, receiver).astype(np.uint8)) == 0x858C4268


def test_logical_tiles_map_to_their_physical_ones():
    for route in PLANS["routes"]:
        assert physical_tiles()[route["sender"]] == route["sender_physical"]


def test_canonical_rows_match_bit_for_bit():
    cases = PLANS["cases"]
    assert len(cases) > 100
    for case in cases:
        rows = zip([case["sender"], *case["receivers"]], [case["sender_row"], *case["receiver_rows"]], strict=True)
        made = canonical(case)
        if case["kind"] == "paired":  # the vectors leave out the row in which the sender's partner waits
            del made[case["sender"] ^ 1]
        assert made == {tile: vectors.words(row) for tile, row in rows}, case["name"]


@pytest.mark.parametrize(
    "case",
    # A dict of destinations cannot repeat a receiver.
    [case for case in PLANS["rejected"] if case["why"] != "repeated receiver"],
    ids=lambda case: case["why"],
)
def test_impossible_transfers_are_refused(case):
    with pytest.raises(exchange.ExchangeError):
        canonical(case)


@pytest.mark.parametrize("phase", PHASES, ids=lambda phase: phase["name"])
def test_rows_of_a_phase_match_bit_for_bit(phase):
    listed = phase["transfers"]
    deliveries = [
        (tile, 0 if each["form"] == "based" else address) for each in listed for tile, address in each["destinations"]
    ]
    columns = [[each[key] for each in listed] for key in ("source", "source_address", "words")]
    transfers = Transfers(
        *map(ints, (*columns, [len(each["destinations"]) for each in listed], *zip(*deliveries, strict=True)))
    )
    messages = messages_of(transfers, np.array([each["form"] == "paired" for each in listed]), physical_tiles())
    messages.sends["start"] = [each["send_event"] - 1 for each in listed]
    rows = encode_rows(messages)
    assert rows.horizon == phase["horizon"]
    assert {tile: (rows.events[tile], rows[tile].tolist()) for tile in np.flatnonzero(rows.events)} == {
        tile["tile"]: (tile["events"], vectors.words(tile["row"])) for tile in phase["tiles"]
    }


@pytest.mark.parametrize("phase", vectors.load("host-packets.json")["phases"], ids=lambda phase: phase["name"])
def test_host_rows_match_bit_for_bit(phase):
    copies = {
        each["tile"]: host.HostShare(each["direction"], each["tile_address"], each["host_offset"], each["bytes"])
        for each in phase["transfers"]
    }

    def row_of(tile):
        request = sum(1 << fabric.port_bit(target) for target in copies if fabric.port_owner(target) == tile)
        return host.host_row(tile, copies.get(tile), request)

    if phase["tiles"] is None:
        with pytest.raises(exchange.ExchangeError):
            row_of(*copies)
        return
    for expected in phase["tiles"]:
        row = row_of(expected["tile"])
        assert list(row.words) == vectors.words(expected["row"])
        assert list(row.table[(expected["table_address"] - host.TABLE) // 4 :]) == vectors.words(expected["table"])
