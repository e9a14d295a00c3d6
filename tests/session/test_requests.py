"""What the tiles ask of the host in the middle of a call, and what can go wrong with that."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from plans import build

import ipuflow as ipu
from ipuflow.base.arrays import ints
from ipuflow.compiler.plan import Plan
from ipuflow.compiler.plan.buffers import Buffer, HostArray, HostTensor, Sharded, Word
from ipuflow.compiler.plan.steps import ComputeStep, EntryPlan, HostCopyStep, Index, RepeatStep, WhileStep
from ipuflow.session import Session
from ipuflow.session.devices import Device
from ipuflow.target.layout import Layout

ROWS = 40_000_000  # 2.56 GB, of which only what is touched takes memory
ITEM = np.arange(16, dtype=np.int32).reshape(1, 16)


def item(name):
    return HostTensor(name, (1, 16), Sharded(0, Layout.over(np.arange(1), (1, 16), -1, [None, None]), "int32"))


def copy(kind, name, **index):
    return HostCopyStep(0, kind, item(name), Index(**index))


@pytest.fixture(scope="module")
def package():
    for_ever = ComputeStep(0, "store_word", ints([0]), ints([[0, 1]]), (0,), 10)
    steps = {
        "relay": (RepeatStep(0, 2, (copy("receive", "in"), copy("send", "out"))),),
        "shift": (copy("read", "store", word=Word(0)), copy("write", "store", first=3)),
        "report": (copy("print", "values"), copy("assert", "all must be set")),
        "spin": (WhileStep(0, (for_ever,), Word(0), ()),),
    }
    entries = tuple(EntryPlan(name, (item("x"),), own, ()) for name, own in steps.items())
    store = HostArray("store", (ROWS, 16), "int32")
    return build(Plan(1, (Buffer("item", 0, 64),), (), (), entries, host_buffers=(store,)))[0]


@pytest.fixture
def session(package):
    named = replace(package.ipuflow, operations=("copy_0",), sources="copy_0\tmodel.py:7")
    with Session(replace(package, ipuflow=named), {}, Device()) as session:
        yield session


def test_an_iterator_goes_on_from_call_to_call_and_is_read_only_when_the_tiles_ask(session):
    events = []
    feed = (events.append(f"in {number}") or ITEM + number for number in range(9))
    session.run({"x": ITEM}, entry="relay", streams={"in": feed, "out": lambda got: events.append(f"out {got[0, 0]}")})
    assert events == ["in 0", "out 0", "in 1", "out 1"]
    assert_array_equal(session.run({"x": ITEM}, entry="relay", streams={"in": feed})["out"], [ITEM + 2, ITEM + 3])


def test_a_host_buffer_may_be_larger_than_the_chip_or_be_a_file(session, tmp_path):
    session.buffers["store"][-1] = ITEM
    session.run({"x": ITEM + ROWS - 1}, entry="shift")
    assert_array_equal(session.buffers["store"][3:4], ITEM)
    session.buffers["store"] = mapped = np.memmap(tmp_path / "store", np.int32, "w+", shape=(ROWS, 16))
    mapped[5] = 8
    session.run({"x": ITEM + 5}, entry="shift")
    assert mapped[3].tolist() == [8] * 16


def test_a_print_shows_its_label_and_a_true_assertion_passes(session, capsys):
    session.run({"x": ITEM + 1}, entry="report")
    assert capsys.readouterr().out == f"values: {ITEM + 1}\n"


@pytest.mark.parametrize(
    ("x", "how", "complaint"),
    [
        (ITEM, {"entry": "relay"}, 'model.py:7: nothing feeds stream "in"'),
        (ITEM, {"entry": "relay", "streams": {"in": [ITEM]}}, 'model.py:7: stream "in" has run dry'),
        (ITEM, {"entry": "relay", "streams": {"in": [ITEM[0]]}}, r'an item of "in" is declared with shape \(1, 16\)'),
        (ITEM - 1, {"entry": "shift"}, 'model.py:7: copy_0: the tiles read rows -1 to -1 of host buffer "store"'),
        (ITEM + ROWS, {"entry": "shift"}, "which has 40,000,000; keep the index in range"),
        (ITEM - 4, {"entry": "report"}, r"model.py:7: an assertion failed on the tiles, first at \(0, 4\): all must"),
        (ITEM, {"entry": "spin", "timeout": 1e-4}, "timeout.*give run a timeout="),
    ],
)
def test_a_failure_within_a_call_is_explained_and_closes_the_session(session, x, how, complaint):
    with pytest.raises(ipu.Error, match=complaint):
        session.run({"x": x}, **how)
    with pytest.raises(ipu.Error, match="closed"):
        session.run({"x": ITEM}, entry="shift")


def test_what_is_refused_before_a_call_leaves_the_session_open(session):
    for streams, complaint in [({"in": 3}, "feed it from an iterable"), ({"out": []}, "a list's append")]:
        with pytest.raises(ipu.Error, match=complaint):
            session.run({"x": ITEM}, entry="relay", streams=streams)
    store, session.buffers["store"] = session.buffers["store"], ITEM
    with pytest.raises(ipu.Error, match='host buffer "store" is declared with shape'):
        session.run({"x": ITEM}, entry="shift")
    session.buffers["store"] = store
    assert session.run({"x": ITEM}, entry="shift") == {}
