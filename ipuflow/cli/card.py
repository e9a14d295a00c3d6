"""The commands that drive a card. Whatever can be checked is checked before the card is touched."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from ipuflow.base.files import read_text, read_view
from ipuflow.cli.arguments import UsageError, chosen_device, number, write_output
from ipuflow.cli.display import show
from ipuflow.cli.kinds import FileKind, expect
from ipuflow.driver.halting import has_crashed, has_halted
from ipuflow.driver.marks import poll
from ipuflow.driver.running import named_call
from ipuflow.formats import frames
from ipuflow.formats import manifest as manifests
from ipuflow.formats.convert import as_package
from ipuflow.formats.messages import naming
from ipuflow.formats.package import INITIALIZE, Package, extent
from ipuflow.session import booting
from ipuflow.session.devices import Device
from ipuflow.target import memory

_NO_FILE = "-"


class CallFiles(NamedTuple):
    call: str
    source: Path | None
    destination: Path | None


def named(device: str, sdk: Path | None, bootloader: str, config: str, timeout: float | None = None) -> Device:
    return chosen_device(device, sdk, _path(bootloader), _path(config), timeout)


def _path(text: str) -> Path | None:
    return None if text == _NO_FILE else Path(text)


def _read(path: Path, manifest: Path | None = None) -> tuple[Package, frames.BootFrames]:
    expect(path, FileKind.PACKAGE, FileKind.IMAGE)
    text = read_text(manifest, manifests.MAX_BYTES) if manifest else None
    package = as_package(read_view(path), str(path), text, str(manifest))
    with naming(str(path), advice=False):
        return package, frames.boot_frames(package.tiles)


def load(device: Device, path: Path, final_mark: int) -> None:
    package, framed = _read(path)
    booting.load(device, package, framed.batches, final_mark).close()
    show(f"tiles={len(package.tiles)} load=PASS")


def by_name(calls: list[str], inputs: list[str], outputs: list[str]) -> list[CallFiles]:
    sources = _files("--input", inputs, calls)
    destinations = _files("--output", outputs, calls)
    return [CallFiles(call, sources.get(call), destinations.get(call)) for call in calls]


def _files(flag: str, assignments: list[str], calls: list[str]) -> dict[str, Path]:
    files = {}
    for assignment in assignments:
        call, _, path = assignment.partition("=")
        if not path or call not in calls or call in files:
            raise UsageError(
                f'{flag} takes CALL=PATH, once for each of the calls ({", ".join(calls)}), not "{assignment}"'
            )
        files[call] = Path(path)
    return files


def in_threes(words: list[str]) -> list[CallFiles]:
    if len(words) % 3:
        raise UsageError(f"each call takes three words, CALL INPUT OUTPUT, with - for no file; {len(words)} were given")
    return [CallFiles(words[at], _path(words[at + 1]), _path(words[at + 2])) for at in range(0, len(words), 3)]


def make_calls(device: Device, path: Path, manifest: Path | None, requests: list[CallFiles], ahead: bool) -> None:
    package, framed = _read(path, manifest)
    written: dict[Path, int] = {}
    for request in requests:
        _check(package, request, written, "in its place" if manifest else f"with --{{}} {request.call}=PATH")
    has_initialize = any(call.name == INITIALIZE for call in package.host_exchange.calls)
    if package.weights and has_initialize and requests[0].call != INITIALIZE:
        raise UsageError(f'{path} has parameters, so its first call must be "{INITIALIZE}", which sends them')
    with booting.start(device, package, framed.batches, ahead=ahead) as running:
        for call, source, destination in requests:
            result = running.call(call, bytes(read_view(source)) if source else b"")
            if destination:
                write_output(destination, [result])
        made = Counter(request.call for request in requests)
        is_over = all(made[call.name] == call.invocations for call in package.host_exchange.calls)
        if is_over and any(tile.diagnostic_address for tile in package.tiles):
            running.finish()


def _check(package: Package, request: CallFiles, written: dict[Path, int], how: str) -> None:
    """`written` has the size of each file that the earlier calls write, since a later one may read it."""
    name, source, destination = request
    call = named_call(package, name)
    taken = extent(call.inputs)
    given = extent(call.outputs)
    if taken and not source:
        raise UsageError(f'call "{name}" takes {taken:,} bytes; name their file {how.replace("{}", "input")}')
    if given and not destination:
        raise UsageError(f'call "{name}" gives {given:,} bytes; name a file for them {how.replace("{}", "output")}')
    if source and (size := written[source] if source in written else len(read_view(source))) != taken:
        raise UsageError(f'{source} has {size:,} bytes, and call "{name}" takes {taken:,}; give it raw bytes')
    if destination:
        if destination.is_dir():
            raise UsageError(f'{destination} is a folder; name a file for the output of call "{name}"')
        written[destination] = given


def bare_result(device: Device, path: Path, numbers: tuple[str, ...]) -> None:
    """A program that spins does not say when it is done, so the word is read until it is right or time is up."""
    mark, physical, address, expected = map(number, numbers, ("FINAL_MARK", "TILE", "ADDRESS", "EXPECTED"))
    package, framed = _read(path)
    if physical >= len(package.tiles):
        raise UsageError(f"{path} has physical tiles 0 to {len(package.tiles) - 1}, so TILE cannot be {physical}")
    if address % 4 or not memory.BASE <= address < memory.END:
        raise UsageError(f"ADDRESS must be a multiple of 4 in {memory.BASE:#x}..{memory.END:#x}, not {address:#x}")
    with booting.start(device, package, framed.batches, mark) as running, running._guarded():
        card = running._card
        tile = running.tile(physical)
        seconds = card.patience + (device.timeout or 0)
        poll(card, lambda: tile._word(address) == expected or has_crashed(tile) or has_halted(tile), seconds)
        if has_crashed(tile):
            raise card.timeout("the program crashed")
        value = tile._word(address)
        state = "has halted" if has_halted(tile) else f"has had {seconds:.3g} s (see --timeout)"
    if value != expected:
        raise UsageError(f"physical tile {physical} {state}, and holds {value} at {address:#x}, not {expected}")
    show(f"tile={physical} address={address:#x} value={value} bareResult=PASS")
