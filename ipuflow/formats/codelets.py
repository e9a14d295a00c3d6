""".gp: Poplar's archive of compiled codelets. Its layout was worked out from one real file."""

from typing import NamedTuple

from ipuflow.elf import structures as elf
from ipuflow.elf.objects import ObjectFile
from ipuflow.elf.read import read_object
from ipuflow.formats import messages
from ipuflow.formats.messages import FormatError

DEFAULT_TARGET = "ipu21"
_MOST_NAMED = 8


class NoSuchTargetError(FormatError):
    """An archive has code, but for other chips."""


class Codelets(NamedTuple):
    """What an archive has for one of its `targets`."""

    targets: list[str]
    target: str
    objects: list[bytes]


def read_codelets(data: bytes | memoryview, name: str, target: str | None = None) -> Codelets:
    """With no `target`, that is the IPU21, or else the only one that has tile code."""
    with messages.naming(f"{name} is no ELF object, and as a .gp archive"):
        message, _ = messages.take_message(data, packed=True)
        with messages.opened(messages.schema("poplar.capnp").Codelets, message, "a .gp archive") as reader:
            entries = [(entry.arch, entry.name, list(map(bytes, entry.objects))) for entry in reader.targets]
    # It is not known which of an entry's two names is which, so either will do.
    with_code = [entry for entry in entries if entry[2] and all(map(elf.kind_of, entry[2]))]
    targets = list(dict.fromkeys(arch or own_name for arch, own_name, _ in with_code))
    if not targets:
        raise FormatError(f"{name} has no tile code; compile it with `popc --target {DEFAULT_TARGET}`")
    if target is None:
        target = targets[0] if len(targets) == 1 else DEFAULT_TARGET
    objects = [member for *names, members in with_code if target in names for member in members]
    if not objects:
        raise NoSuchTargetError(
            f"{name} has no tile code for {target}, but only for {', '.join(targets[:_MOST_NAMED])}"
        )
    return Codelets(targets, target, objects)


def read_objects(data: bytes, name: str) -> list[ObjectFile]:
    """What a linker takes from an ELF object or a .gp archive."""
    if data.startswith(elf.MAGIC[:4]):
        return [read_object(data, name)]
    members = read_codelets(data, name, DEFAULT_TARGET).objects
    return [read_object(member, f"{name}({index})") for index, member in enumerate(members)]
