"""`ipuflow run application.ipuexe`: one run of a saved package, with no graph and no cache."""

import contextlib
import json
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path

from ipuflow.base.arrays import AnyArray
from ipuflow.cli.arguments import UsageError
from ipuflow.cli.display import figures_text
from ipuflow.cli.run.array_files import read_arrays, write_arrays
from ipuflow.formats.messages import FormatError, naming
from ipuflow.formats.package import INITIALIZE, RUN, Package
from ipuflow.formats.package_file import read_package
from ipuflow.formats.stamps import STAMPS, Stamps
from ipuflow.ops.check import Check
from ipuflow.session import devices
from ipuflow.session.packing import Packer
from ipuflow.session.session import Session, signatures
from ipuflow.target import chip
from ipuflow.target.dtypes import DataError, checked_arrays


def run_package(
    path: Path, entry: str | None, inputs: list[str], parameters: list[str], out: Path | None, as_json: bool
) -> None:
    package, device, started = read_package(path), devices.current(), time.perf_counter()
    try:
        calls = signatures(package)
    except FormatError as error:
        raise FormatError(f"{path}: {error}; make its calls with `ipuflow host-run`") from None
    declared = calls.pop(INITIALIZE).inputs
    entry = entry or (next(iter(calls)) if len(calls) == 1 else RUN)
    if entry not in calls:
        raise UsageError(f'{path} has no entry point "{entry}"; give --entry one of {", ".join(calls)}')
    beside = path.with_name("parameters.npz")
    if not parameters and declared and beside.is_file():
        parameters = [str(beside)]
    weights = _arrays(path, "parameter", "--parameters", parameters, declared)
    values = _arrays(path, "input", "--input", inputs, calls[entry].inputs)
    if out:
        try:
            out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot make the folder {out}: {error.strerror}; choose another --out") from None

    printing = contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout)
    with printing, naming(str(path), advice=False), Session(package, weights, device) as session:
        outputs = session.run(values, entry=entry)
    figures = {"cycles": session.cycles, "tiles_used": package.ipuflow.tiles_used, "host_bytes": session._host_bytes}

    if out:
        write_arrays(out / "outputs.npz", outputs)
        if entry in session._stamps and entry == next(iter(calls)) and package.profile_tiles:
            _write_profile(package, session._stamps[entry], out)
    if as_json:
        stages = [{"name": "load", "ran": 1, "cached": 0, "seconds": round(time.perf_counter() - started, 3)}]
        check = asdict(Check(None, reason="a saved package has no graph to compare with"))
        print(json.dumps({"stages": stages, **figures, "check": check, "simulated": device.is_simulated}))
        return
    print(figures_text(figures))
    for name, array in outputs.items():
        print(f"{name}: {array.dtype} {array.shape}")
    print(f"the outputs are in {out / 'outputs.npz'}" if out else "give --out DIR to keep the outputs")


def _write_profile(package: Package, stamps: Stamps, out: Path) -> None:
    """A package describes the steps of its first entry point, but not their source lines, traffic or memory."""
    from ipuflow.profile import Profile
    from ipuflow.profile.extraction import extract

    only_stamps = replace(package, outputs=tuple(each for each in package.outputs if each.name == STAMPS))
    origin = "simulated" if devices.current().is_simulated else "measured"
    profile = Profile._of(extract(only_stamps, memoryview(stamps.low.tobytes()), chip.CLOCK_HZ, origin))
    for name in ("profile.capnp", "profile.html"):
        profile.write(out / name)


def _arrays(path: Path, kind: str, flag: str, files: list[str], packers: dict[str, Packer]) -> dict[str, AnyArray]:
    declared = {name: (each.shape, each.dtype) for name, each in packers.items()}
    arrays = read_arrays(files, declared)
    try:
        return checked_arrays(kind, arrays, declared)
    except DataError as error:
        found = f"the files hold {', '.join(arrays)}, so " * bool(arrays)
        hint = f"; {found}give each as {flag} NAME=FILE.npy, or all in one .npz file" * (set(arrays) != set(declared))
        raise DataError(f"{path}: {error}{hint}") from None
