"""The .ipucards file: the packages of several cards, and the wiring between them.

It is a zip archive without compression. Its first member is `cards.json`, and the others are `card-0.ipuexe`,
`card-1.ipuexe` and so on, each an ordinary package. Replicas share them.
"""

import dataclasses
import io
import json
import math
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

from ipuflow.base.files import read_view
from ipuflow.formats.cards.wiring import MOST_CARDS, Wiring
from ipuflow.formats.messages import FormatError, naming
from ipuflow.formats.package import Package
from ipuflow.formats.package_file import parse_package

VERSION = 1
_MANIFEST = "cards.json"
_MAX_MANIFEST_BYTES = 64 << 20
_FIRST_NAME_OFFSET = 30  # in a zip archive


class CardSet(NamedTuple):
    wiring: Wiring
    packages: Sequence[Package]  # of the cards of one replica


def is_card_set(data: bytes | memoryview) -> bool:
    return data[:4] == b"PK\x03\x04" and data[_FIRST_NAME_OFFSET:][: len(_MANIFEST)] == _MANIFEST.encode()


def _member(card: int) -> str:
    return f"card-{card}.ipuexe"


def card_set_bytes(wiring: Wiring, packages: Sequence[bytes]) -> bytes:
    manifest = json.dumps({"version": VERSION, **dataclasses.asdict(wiring)}, indent=1) + "\n"
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), manifest)  # with no date, so that a build gives the same bytes
        for card, package in enumerate(packages):
            archive.writestr(zipfile.ZipInfo(_member(card)), package)
    return stream.getvalue()


def read_card_set(path: Path) -> CardSet:
    read_view(path)  # which says what is wrong with the path, and limits the size
    with naming(str(path)):
        try:
            with zipfile.ZipFile(path) as archive:
                return _card_set(archive)
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError, OSError, RuntimeError, RecursionError) as error:
            raise FormatError(f"it is damaged, or is not a set of cards ({str(error).strip(chr(34))})") from None


def _card_set(archive: zipfile.ZipFile) -> CardSet:
    if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
        raise FormatError("its members must not be compressed")
    if archive.getinfo(_MANIFEST).file_size > _MAX_MANIFEST_BYTES:
        raise FormatError(f"its {_MANIFEST} has over {_MAX_MANIFEST_BYTES >> 20} MiB")
    manifest = json.loads(archive.read(_MANIFEST))
    if (version := manifest.pop("version", None) if isinstance(manifest, dict) else None) != VERSION:
        raise FormatError(
            f"it is of version {version!r:.20}, and this ipuflow reads version {VERSION}; upgrade ipuflow"
        )
    wiring: Wiring = _decoded(manifest, Wiring)
    if wiring.cards < 1 or wiring.replicas == 0 or wiring.devices > MOST_CARDS:
        raise FormatError(f"it must have from 1 to {MOST_CARDS} cards")
    found = CardSet(wiring, [parse_package(archive.read(_member(card))) for card in range(wiring.cards)])
    _check_wiring(found)
    return found


def _decoded(value: Any, kind: Any) -> Any:
    """A value of JSON as a record, a tuple or a scalar of that type. All numbers are counts or positions."""
    choices = get_args(kind)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        fields = get_type_hints(kind)
        if isinstance(value, dict) and value.keys() == fields.keys():
            return kind(**{name: _decoded(value[name], fields[name]) for name in fields})
    elif get_origin(kind) is tuple:
        if isinstance(value, list):
            return tuple(_decoded(item, choices[0]) for item in value)
    elif (type(value) in (kind, *choices) or value in choices) and not (isinstance(value, int) and value < 0):
        return value
    raise FormatError(f"its {_MANIFEST} is malformed at {value!r:.60}")


def _check_wiring(found: CardSet) -> None:
    """Whatever a card waits for, another must give in the same entry point. Otherwise a call would never end."""
    wiring, packages = found

    def names(card: int, is_given: bool) -> set[str]:
        if card >= len(packages):
            return set()
        extension = packages[card].ipuflow
        kind = "send" if is_given else "receive"
        streams = {request.binding.name for request in extension.requests if request.kind == kind}
        return streams.union(*(entry.outputs if is_given else entry.inputs for entry in extension.entries))

    gives, takes = ([names(card, is_given) for card in range(MOST_CARDS)] for is_given in (True, False))
    ends = [(crossing.name, crossing.source, gives) for crossing in wiring.crossings]
    ends += [(crossing.name, card, takes) for crossing in wiring.crossings for card in crossing.destinations or [-1]]
    ends += [(collective.sent, collective.card, gives) for collective in wiring.collectives]
    ends += [(collective.received, collective.card, takes) for collective in wiring.collectives]
    for name, card, table in ends:
        if card not in range(len(packages)) or name not in table[card]:
            raise FormatError(f'its wiring has "{name}" on card {card}, whose package does not')
    for collective in wiring.collectives:
        sizes = {own.binding.name: math.prod(own.binding.shape) for own in packages[collective.card].ipuflow.requests}
        sent, received = sizes.get(collective.sent, 0), sizes.get(collective.received, 0)
        replicas = wiring.replicas or 1
        if collective.pattern == "gather":
            is_enough = replicas * sent >= received
        else:
            is_enough = sent <= received and collective.shape[:1] == (replicas,)
        if received != math.prod(collective.shape) or not is_enough:
            raise FormatError(f'its wiring and its package disagree about the size of "{collective.received}"')
