""".gp: Poplar's archive of compiled codelets. Its layout was worked out from one real file."""

from ipuflow.elf import structures as elf
from ipuflow.elf.objects import ObjectFile
from ipuflow.elf.read import read_object
from ipuflow.formats import messages
from ipuflow.formats.messages import FormatError

_TARGET = "ipu21"


def objects_in(data: bytes | memoryview) -> list[bytes]:
    """The ELF objects for the IPU21."""
    message, _ = messages.take_message(data, packed=True)
    with messages.opened(messages.schema("poplar.capnp").Codelets, message, "a .gp archive") as reader:
        names = [target.arch or target.name for target in reader.targets]
        chosen = [target for target in reader.targets if _TARGET in (target.name, target.arch)]
        objects = [bytes(member) for target in chosen for member in target.objects]
    if not objects or not all(elf.kind_of(member) for member in objects):
        raise FormatError(f"it has no Colossus objects for {_TARGET}; its targets are {', '.join(names[:8]) or 'none'}")
    return objects


def read_objects(data: bytes, name: str) -> list[ObjectFile]:
    """What a linker takes from an ELF object or a .gp archive."""
    if data.startswith(elf.MAGIC[:4]):
        return [read_object(data, name)]
    with messages.naming(f"{name} is no ELF object, and as a .gp archive"):
        members = objects_in(data)
    return [read_object(member, f"{name}({index})") for index, member in enumerate(members)]
