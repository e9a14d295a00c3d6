"""`ipuflow run application.ipuexe`: one run of a saved package or set of cards, with no graph and no cache."""

import contextlib
import itertools
import json
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ipuflow.base.arrays import AnyArray
from ipuflow.cli.arguments import UsageError
from ipuflow.cli.display import figures_text, show
from ipuflow.cli.run.array_files import read_arrays, write_arrays
from ipuflow.cli.run.file_names import CARD_SET, OUTPUTS, PACKAGE, PARAMETERS, PROFILE, REPORT
from ipuflow.cli.run.out_folder import OutFolder
from ipuflow.cli.run.request import RunRequest
from ipuflow.formats.cards.card_set import CardSet
from ipuflow.formats.cards.wiring import Wiring
from ipuflow.formats.messages import FormatError, naming
from ipuflow.formats.package import INITIALIZE, RUN, Package
from ipuflow.formats.stamps import STAMPS
from ipuflow.ir.compare import Check
from ipuflow.session import devices
from ipuflow.session.calling import Record, entries_of
from ipuflow.session.cards.tensors import Tensors
from ipuflow.session.opening import open_session, read_program
from ipuflow.session.signatures import signatures
from ipuflow.target import chip
from ipuflow.target.dtypes import DataError


def run_package(request: RunRequest) -> None:
    path = request.file
    out = request.out
    program = read_program(path)
    wiring, packages = program if isinstance(program, CardSet) else CardSet(Wiring(cards=1), [program])
    device = devices.current()
    started = time.perf_counter()
    try:
        tensors = Tensors(wiring, [signatures(package) for package in packages])
    except FormatError as error:
        raise FormatError(f"{path}: {error}; make its calls with `ipuflow host-run`") from None
    entries = entries_of(packages[0])
    entry = request.entry or (entries[0] if len(entries) == 1 else RUN)
    if entry not in entries:
        raise UsageError(f'{path} has no entry point "{entry}"; give --entry one of {", ".join(entries)}')
    parameters = request.parameters
    beside = path.with_name(PARAMETERS)
    if not parameters and tensors.declared(INITIALIZE) and beside.is_file():
        parameters = [str(beside)]
    weights = _arrays(path, "--parameters", parameters, tensors, INITIALIZE)
    values = _arrays(path, "--input", request.inputs, tensors, entry)
    folder = OutFolder(out, [OUTPUTS, PROFILE, REPORT]) if out else None

    printing = contextlib.redirect_stdout(sys.stderr if request.as_json else sys.stdout)
    with (
        printing,
        naming(str(path), advice=False),
        open_session(program, weights, device, None, request.seed, request.scheduler) as session,
    ):
        outputs = session.run(values, entry=entry)
        record = session._record()
    figures: dict[str, Any] = {
        "cycles": record.cycles,
        "tiles_used": record.tiles_used,
        "host_bytes": record.host_bytes,
    }
    if record.cards:
        figures["modelled_seconds"] = record.modelled_seconds

    if folder:
        # A package that is run into its own folder is a part of the new result too.
        is_own_folder = path.absolute().parent.samefile(folder.path)
        with folder.replacing(keep=[PACKAGE, CARD_SET, PARAMETERS] if is_own_folder else []) as draft:
            write_arrays(draft / OUTPUTS, outputs)
            if record.cycles is not None and entry == entries[0] and all(own.profile_tiles for own in packages):
                _write_profile(packages, record, entry, draft)
    if request.as_json:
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


def _write_profile(packages: Sequence[Package], record: Record, entry: str, out: Path) -> None:
    """A package describes the steps of its first entry point, but not their source lines, traffic or memory."""
    from ipuflow.profile import Profile
    from ipuflow.profile.extraction import extract

    origin = "simulated" if devices.current().is_simulated else "measured"
    profiles = []
    for package, card in zip(itertools.cycle(packages), record.cards or [record]):
        only_stamps = replace(package, outputs=tuple(output for output in package.outputs if output.name == STAMPS))
        stamps = memoryview(card.stamps[entry].low.tobytes())
        profiles.append(Profile._of(extract(only_stamps, stamps, chip.CLOCK_HZ, origin)))
    profile = Profile._of_cards(profiles, record.activities, record.cycles or 0) if record.cards else profiles[0]
    for name in (PROFILE, REPORT):
        profile.write(out / name)


def _arrays(path: Path, flag: str, files: Sequence[str], tensors: Tensors, entry: str) -> dict[str, AnyArray]:
    declared = tensors.declared(entry)
    arrays = read_arrays(files, declared)
    try:
        return tensors.checked(entry, arrays)
    except DataError as error:
        hint = ""
        if set(arrays) != set(declared):
            found = f"the files hold {', '.join(arrays)}, so " if arrays else ""
            hint = f"; {found}give each as {flag} NAME=FILE.npy, or all in one .npz file"
        raise DataError(f"{path}: {error}{hint}") from None


def explain_package(path: Path, as_json: bool) -> None:
    read_program(path)  # so that a damaged one is an error, as it is for `run`
    if as_json:
        print(json.dumps({"stages": [], "changes": []}))
    else:
        show(f"{path} is built already. `ipuflow run` loads and runs it every time, and uses no cache.")
