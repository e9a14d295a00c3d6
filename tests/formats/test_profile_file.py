"""Our reader and writer of profiles, against the vectors and against pycapnp."""

import struct
from dataclasses import replace

import capnp
import numpy as np
import pytest
import vectors
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_files.profiles import SCHEMA, as_contents, contents, encoded, read_by_pycapnp, sample

from ipuflow.formats import FormatError
from ipuflow.formats.capnproto import wire
from ipuflow.formats.profile_file import ACTIVITIES, KINDS, ProfileExtension, parse_profile, read_profile, write_profile

FILES = vectors.load("profile-expected.json")["files"]
FULL = (vectors.FOLDER / "profile-full.capnp").read_bytes()

words = st.integers(0, 2**32 - 1)
texts = st.sampled_from(["", "a", "seven..", "eight...", "<script>", "réduire"]) | st.text("ab\N{SNOWMAN}", max_size=20)
activities = st.fixed_dictionaries({"kind": st.sampled_from(ACTIVITIES), "startCycle": words, "endCycle": words})
samples = st.builds(
    sample,
    *(words, words, st.sampled_from(KINDS), texts, words),
    **dict.fromkeys(("localIndex", "epoch", "exchangeEventCycles"), words),
    kernel=texts,
    metadata=st.lists(st.fixed_dictionaries({"name": texts, "value": texts}), max_size=3),
    exchangeActivities=st.lists(activities, max_size=2),
)
profiles = st.builds(
    contents, st.dictionaries(words, st.lists(samples, max_size=4), max_size=3), st.integers(0, 2**64 - 1)
)


@pytest.mark.parametrize("case", FILES, ids=lambda case: case["file"])
def test_vectors(case):
    file = read_profile(vectors.FOLDER / case["file"])
    assert as_contents(file) == case["contents"] == read_by_pycapnp(write_profile(file))


@settings(max_examples=40)
@given(profiles, st.sampled_from([1, 9, 1024]))
def test_we_read_what_pycapnp_writes_and_it_reads_what_we_write(profile, first_segment):
    file = parse_profile(encoded(profile, num_first_segment_words=first_segment))
    ours = write_profile(replace(file, extension=ProfileExtension("simulated", b"added")))
    assert as_contents(file) == profile == read_by_pycapnp(ours) == as_contents(parse_profile(ours))
    with SCHEMA.from_bytes(ours) as root:
        assert (root.schemaVersion, root.ipuflow.to_dict()) == (
            5,
            {"version": 1, "origin": "simulated", "tables": b"added"},
        )


def test_more_samples_than_one_chunk(monkeypatch):
    monkeypatch.setattr("ipuflow.formats.profile_file._CHUNK", 7)
    assert as_contents(parse_profile(FULL)) == FILES[0]["contents"]


@pytest.mark.parametrize("version", [1, 2])
def test_early_versions_have_shorter_steps(tmp_path, version):
    added = "kernel @5 :Text; metadata @6 :List(M);" * (version == 2)
    (tmp_path / "old.capnp").write_text(f"""@0xbadb9c24f7721f{version}0; enum K {{ exchange @0; compute @1; }}
        struct P {{ schemaVersion @0 :UInt32; clockHz @1 :UInt64; tiles @2 :List(T); }}
        struct T {{ physicalTile @0 :UInt32; samples @1 :List(C); }} struct M {{ name @0 :Text; value @1 :Text; }}
        struct C {{ step @0 :S; startCycle @1 :UInt32; endCycle @2 :UInt32; }}
        struct S {{ localIndex @0 :UInt32; phase @1 :UInt32; epoch @2 :UInt32; operation @3 :Text;
                    kind @4 :K; {added} }}""")
    kernel = {"kernel": "k"} if version == 2 else {}
    old = [{"startCycle": 5, "endCycle": 9, "step": {"phase": 3, "operation": "op", "kind": "compute", **kernel}}] * 2
    message = capnp.load(str(tmp_path / "old.capnp")).P.new_message(schemaVersion=version, **contents({7: old}))
    assert as_contents(parse_profile(message.to_bytes())) == contents({7: [sample(5, 9, phase=3, **kernel)] * 2})


def test_a_double_far_pointer():
    """Few writers make one: the root is in segment 2, by way of two words in segment 1."""
    segments = [[2 | 4 | 1 << 32], [2 | 2 << 32, 2 << 32 | 1 << 48], [5, 77, 0]]
    data = struct.pack("<4I6Q", 2, *map(len, segments), *(word for each in segments for word in each))
    assert as_contents(parse_profile(data)) == read_by_pycapnp(data) == contents({}, 77)


def test_runs_whose_hashes_are_equal_stay_apart(monkeypatch):
    """Only the hashes are made equal; the first call is for the runs' lengths."""
    honest, calls = wire._distinct, iter([False])
    monkeypatch.setattr(wire, "_distinct", lambda keys: honest(keys * 0 if next(calls, True) else keys))
    start, two = np.array([0, 2, 4]), np.full(3, 2)
    codes = wire.distinct_runs(np.array([1, 2, 3, 4, 1, 2]), start, two, two)[1]
    assert codes[0] == codes[2] != codes[1]


def test_damage_gives_an_error_or_what_pycapnp_reads(rng):
    outcomes = set()
    for _ in range(150):
        data = np.frombuffer(FULL, np.uint8).copy()
        data[rng.integers(len(data), size=2)] = rng.integers(256, size=2)
        try:
            found = as_contents(parse_profile(data.tobytes()))
            assert found == read_by_pycapnp(data.tobytes())
            outcomes.add("read")
        except FormatError:
            outcomes.add("refused")
        except capnp.KjException:  # it is stricter, about pointers from one segment into the next
            pass
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "cut short"),
        (FULL[:4000], "cut short"),
        (b"tile,cycles\n1,2\n", "no Cap'n Proto message"),
        (encoded(contents({}), version=6), "version 6.*versions 1 to 5"),
        (encoded(contents({}), version=0), "version 0"),
        (encoded(contents({}), ipuflow={"version": 2}), "needs a later ipuflow"),
        ((vectors.FOLDER / "package-full.ipuexe").read_bytes(), "looks like a package"),
        (
            struct.pack("<7Q", 6 << 32, 2 << 32 | 1 << 48, 5, 0, 1 | 7 << 32 | 1 << 35, 2**28 << 2, 0),
            "longer than its space",
        ),
    ],
    ids=range(8),
)
def test_what_is_no_profile_is_refused_by_name(tmp_path, data, message):
    (tmp_path / "bad.capnp").write_bytes(data)
    with pytest.raises(FormatError, match=f"bad.capnp: .*{message}"):
        read_profile(tmp_path / "bad.capnp")
