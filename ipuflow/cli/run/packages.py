"""`ipuflow run application.ipuexe`: one run of a saved package, with no graph and no cache."""

import contextlib
import json
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path

from ipuflow.base.arrays import AnyArray
from ipuflow.cli.arguments import UsageError
from ipuflow.cli.display import figures_text, show
from ipuflow.cli.run.array_files import read_arrays, write_arrays
from ipuflow.cli.run.file_names import OUTPUTS, PACKAGE, PARAMETERS, PROFILE, REPORT
from ipuflow.cli.run.out_folder import OutFolder
from ipuflow.formats.messages import FormatError, naming
from ipuflow.formats.package import INITIALIZE, RUN, Package
from ipuflow.formats.package_file import read_package
from ipuflow.formats.stamps import STAMPS, Stamps
from ipuflow.ir.compare import Check
from ipuflow.session import Session, devices
from ipuflow.session.signatures import Signature, signatures
from ipuflow.target import chip
from ipuflow.target.dtypes import DataError


def run_package(
    path: Path,
    entry: str | None,
    inputs: list[str],
    parameters: list[str],
    seed: int | None,
    out: Path | None,
    as_json: bool,
) -> None:
    package = read_package(path)
    device = devices.current()
    started = time.perf_counter()
    try:
        calls = signatures(package)
    except FormatError as error:
        raise FormatError(f"{path}: {error}; make its calls with `ipuflow host-run`") from None
    initialize = calls.pop(INITIALIZE)
    entry = entry or (next(iter(calls)) if len(calls) == 1 else RUN)
    if entry not in calls:
        raise UsageError(f'{path} has no entry point "{entry}"; give --entry one of {", ".join(calls)}')
    beside = path.with_name(PARAMETERS)
    if not parameters and initialize.inputs and beside.is_file():
        parameters = [str(beside)]
    weights = _arrays(path, "--parameters", parameters, initialize)
    values = _arrays(path, "--input", inputs, calls[entry])
    folder = OutFolder(out, [OUTPUTS, PROFILE, REPORT]) if out else None

    printing = contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout)
    with printing, naming(str(path), advice=False), Session(package, weights, device, seed=seed) as session:
        outputs = session.run(values, entry=entry)
    figures = {"cycles": session.cycles, "tiles_used": package.ipuflow.tiles_used, "host_bytes": session._host_bytes}

    if folder:
        # A package that is run into its own folder is a part of the new result too.
        is_own_folder = path.absolute().parent.samefile(folder.path)
        with folder.replacing(keep=[PACKAGE, PARAMETERS] if is_own_folder else []) as draft:
            write_arrays(draft / OUTPUTS, outputs)
            if entry in session._stamps and entry == next(iter(calls)) and package.profile_tiles:
                _write_profile(package, session._stamps[entry], draft)
    if as_json:
        stages = [{"name": "load", "ran": 1, "cached": 0, "seconds": round(time.perf_counter() - started, 3)}]
        check = asdict(Check(None, reason="a saved package has no graph to compare with"))
        print(json.dumps({"stages": stages, **figures, "check": check, "simulated": device.is_simulated}))
        return
    show(figures_text(figures, device.is_simulated))
    if session.seed is not None:
        show(f"random numbers from seed {session.seed}")
    for name, array in outputs.items():
        show(f"{name}: {array.dtype} {array.shape}")
    show(f"the outputs are in {out / OUTPUTS}" if out else "give --out DIR to keep the outputs")


def _write_profile(package: Package, stamps: Stamps, out: Path) -> None:
    """A package describes the steps of its first entry point, but not their source lines, traffic or memory."""
    from ipuflow.profile import Profile
    from ipuflow.profile.extraction import extract

    only_stamps = replace(package, outputs=tuple(output for output in package.outputs if output.name == STAMPS))
    origin = "simulated" if devices.current().is_simulated else "measured"
    profile = Profile._of(extract(only_stamps, memoryview(stamps.low.tobytes()), chip.CLOCK_HZ, origin))
    for name in (PROFILE, REPORT):
        profile.write(out / name)


def _arrays(path: Path, flag: str, files: list[str], signature: Signature) -> dict[str, AnyArray]:
    declared = signature.declared
    arrays = read_arrays(files, declared)
    try:
        return signature.checked(arrays)
    except DataError as error:
        hint = ""
        if set(arrays) != set(declared):
            found = f"the files hold {', '.join(arrays)}, so " if arrays else ""
            hint = f"; {found}give each as {flag} NAME=FILE.npy, or all in one .npz file"
        raise DataError(f"{path}: {error}{hint}") from None


def explain_package(path: Path, as_json: bool) -> None:
    read_package(path)  # so that a damaged one is an error, as it is for `run`
    if as_json:
        print(json.dumps({"stages": [], "changes": []}))
    else:
        show(f"{path} is built already. `ipuflow run` loads and runs it every time, and uses no cache.")
