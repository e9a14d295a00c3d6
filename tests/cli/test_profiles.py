"""The commands on profiles, against the vectors."""

import json
from pathlib import Path

import pytest
import vectors
from click.testing import CliRunner
from sample_files.profiles import read_by_pycapnp, sample, saved

import ipuflow as ipu
from ipuflow.cli.app import app
from ipuflow.formats.profile_file import read_profile
from ipuflow.profile.record.times import origin

FILES = vectors.load("profile-expected.json")["files"]
each_file = pytest.mark.parametrize("case", FILES, ids=lambda case: case["file"])
FULL = vectors.FOLDER / "profile-full.capnp"


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stderr if status else result.stdout

    return call


def flags(query):
    yield "--limit=0"
    for name, value in query.items():
        flag = "--" + "".join(f"-{each.lower()}" if each.isupper() else each for each in name)
        if name == "metadata":
            yield from (f"{flag}={'='.join(each.values())}" for each in value)
        elif isinstance(value, list):
            yield from (f"{flag[:-1]}={each}" for each in value)
        else:
            yield flag if value is True else f"{flag}={value}"


@each_file
def test_inspect(command, case):
    assert command("profile-inspect", vectors.FOLDER / case["file"]) == case["inspectText"]
    assert origin(read_profile(vectors.FOLDER / case["file"])) == case["cycleOrigin"]


@each_file
def test_query(command, case):
    path = vectors.FOLDER / case["file"]
    assert command("profile-query", path, "--samples", 2) == case["queryText"]
    for each in case["queries"]:
        found = json.loads(command("profile-query", path, "--json", *flags(each["query"])))
        assert found == each["result"], each["query"]


def test_sync_is_short_for_synchronization(command):
    found = command("profile-query", FULL, "--kind=sync", "--group-by=kind")
    assert found == command("profile-query", FULL, "--kind=synchronization", "--group-by=kind")
    assert 'name="synchronization"' in found


def test_a_query_quotes_names(command):
    assert 'name="a\\"b\\n\\u{1b}"' in command(
        "profile-query", saved(Path("p"), {0: [sample(0, 5, kernel='a"b\n\x1b')]})
    )


@each_file
def test_calibrate(command, case):
    command("profile-calibrate", vectors.FOLDER / case["file"], "-o", "costs.json", "--build-id", "vector")
    assert json.loads(Path("costs.json").read_text()) == case["calibration"]


def test_calibrating_pools_profiles_of_one_clock(command):
    command("profile-calibrate", FULL, FULL, "-o", "costs.json", "--build-id", "x")
    counts = [each["samples"] for each in json.loads(Path("costs.json").read_text())["measurements"]]
    assert counts == [2 * each["samples"] for each in FILES[0]["calibration"]["measurements"]]
    other = saved(Path("slow.capnp"), {}, clock=5)
    assert "slow.capnp has a clock of 5 Hz" in command(
        "profile-calibrate", FULL, other, "-o", "x", "--build-id=x", status=1
    )


def test_extract(command):
    (case,) = (each for each in vectors.load("package-expected.json")["files"] if "profileExtract" in each)
    package, expected = vectors.FOLDER / case["file"], case["profileExtract"]
    Path("output").write_bytes(bytes.fromhex(expected["deviceOutput"]))
    for flags, simulated in (([], None), (["--simulated"], True), (["--measured"], False)):
        command("profile-extract", package, "output", "-o", "p.capnp", "--clock-hz", expected["clockHz"], *flags)
        assert read_by_pycapnp(Path("p.capnp").read_bytes()) == expected["profile"]
        assert ipu.Profile.read("p.capnp").simulated is simulated
    Path("output").write_bytes(bytes(8))
    assert "the output has 8 bytes" in command("profile-extract", package, "output", "-o", "q", status=1)
    assert "profiling on" in command(
        "profile-extract", vectors.FOLDER / "package-minimal.ipuexe", "output", "-o", "q", status=1
    )


@each_file
def test_render_and_export(command, case):
    path = vectors.FOLDER / case["file"]
    said = command("profile-render", path, "-o", "p.html")
    assert said == f"profile={path} tiles={len(case['contents']['tiles'])} output=p.html\n"
    command("profile-export", path, "-o", "steps.csv")
    assert len(Path("steps.csv").read_text().splitlines()) == 1 + len(read_profile(path))


def test_diff(command):
    saved(Path("a"), {0: [sample(0, 100, operation="up"), sample(100, 130, operation="gone", phase=1)]})
    saved(Path("b"), {0: [sample(0, 40, operation="up"), sample(40, 45, operation="new", phase=1)]})
    assert [line.split() for line in command("profile-diff", "a", "b").splitlines()[4:]] == [
        ["up", "100", "40", "-60", "-60.0%"],
        ["gone", "30", "0", "-30", "-100.0%"],
        ["new", "0", "5", "+5", "new"],
        ["total", "130", "45", "-85", "-65.4%"],
    ]
    found = json.loads(command("profile-diff", "a", "b", "--json"))
    assert [each["ratio"] for each in found["operations"]] == [0.4, 0, None]
    assert found["after"] == {"cycles": 45, "origin": "measured"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["profile-inspect", "absent"], "absent: No such file"),
        (["profile-query", FULL, "--group-by=metadata"], "--metadata-key"),
        (["profile-export", FULL, "-o", "x.txt"], "use one of .capnp"),
        (["profile-export", FULL, "-o", "x.csv", "--table=step"], 'no table "step"'),
        (["profile-export", FULL, "-o", "x.html", "--table=steps"], "a table is saved as"),
        (["profile-export", FULL, "-o", FULL / "x.csv"], "cannot write"),
    ],
)
def test_mistakes(command, arguments, message):
    assert message in command(*arguments, status=1)
