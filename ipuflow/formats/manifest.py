""".ipuhsp: a text that gives an image its host pages and calls."""

import re
from dataclasses import replace

from ipuflow.base.arrays import ints
from ipuflow.formats.messages import FormatError
from ipuflow.formats.package import HostCall, HostExchange, StoredHostPage

FIRST_LINE = "IPU-HOST-EXCHANGE 1"
MAX_BYTES = 64 << 20

_WIDE = ("SIZE", "OFFSET", "PAGE_OFFSET", "FILE_OFFSET")  # the others have 32 bits
_FIELDS = {
    "startup-mark": "MARK",
    "page": "INDEX SIZE",
    "attach": "INDEX",
    "command": "PAGE OFFSET",
    "call": "NAME COMMAND PHASES",
    "input": "NAME PAGE PAGE_OFFSET FILE_OFFSET SIZE",
    "output": "NAME PAGE PAGE_OFFSET FILE_OFFSET SIZE",
}


def parse_manifest(text: str, name: str) -> HostExchange:
    """Each list of slices becomes one batch. Whether they lie in their pages is checked when they join a package."""
    lines = enumerate(re.split(r"\r\n?|\n", text.removeprefix("\ufeff")), 1)
    (number, first), *rows = [
        (number, words) for number, line in lines if (words := line.partition("#")[0].split())
    ] or [(1, [])]
    if first != FIRST_LINE.split():
        raise FormatError(f'{name}:{number}: a manifest must start with the line "{FIRST_LINE}"')
    host = HostExchange(0, 0, 0, (), (), ())
    pages = []
    order = []
    calls: list[tuple[str, int, int, dict[str, list[list[int]]]]] = []
    slices: dict[str, dict[str, list[list[int]]]] = {}  # of the first call with each name
    for number, (keyword, *words) in rows:
        numbers = _numbers(keyword, words, f"{name}:{number}")
        match keyword:
            case "startup-mark":
                host = replace(host, startup_mark=numbers[0])
            case "command":
                host = replace(host, command_page=numbers[0], command_offset=numbers[1])
            case "page":
                pages.append(StoredHostPage(*numbers))
            case "attach":
                order += numbers
            case "call":
                calls.append((words[0], numbers[0], numbers[1], {"input": [], "output": []}))
                slices.setdefault(words[0], calls[-1][3])
            case _ if words[0] in slices:
                slices[words[0]][keyword].append(numbers)
            case _:
                raise FormatError(f'{name}:{number}: there is no call "{words[0]}" yet; put its call line first')
    return replace(host, pages=tuple(pages), attach_order=tuple(order), calls=tuple(_call(*call) for call in calls))


def _numbers(keyword: str, words: list[str], line: str) -> list[int]:
    if keyword not in _FIELDS:
        raise FormatError(f'{line}: "{keyword[:40]}" is not one of {", ".join(_FIELDS)}')
    if len(words) != len(fields := _FIELDS[keyword].split()):
        raise FormatError(f'{line}: expected "{keyword} {_FIELDS[keyword]}"')
    numbers = []
    for field, word in zip(fields, words, strict=True):
        if field != "NAME":
            bits = 63 if field in _WIDE else 32
            if not re.fullmatch(r"[0-9]{1,20}", word) or int(word) >> bits:
                raise FormatError(f'{line}: {field} must be a decimal number below 2^{bits}, not "{word[:40]}"')
            numbers.append(int(word))
    return numbers


def _call(name: str, command: int, phases: int, slices: dict[str, list[list[int]]]) -> HostCall:
    inputs, outputs = (ints(slices[kind]).reshape(-1, 4) for kind in ("input", "output"))
    input_ends, output_ends = ((len(rows),) if len(rows) else () for rows in (inputs, outputs))
    return HostCall(name, command, phases, inputs, outputs, 1, input_ends, output_ends)


def write_manifest(host: HostExchange) -> str:
    lines = [FIRST_LINE, f"startup-mark {host.startup_mark}", f"command {host.command_page} {host.command_offset}"]
    lines += [f"page {page.index} {page.size}" for page in host.pages]
    lines += [f"attach {index}" for index in host.attach_order]
    for call in host.calls:
        if len(call.input_batch_ends) > 1 or len(call.output_batch_ends) > 1 or not re.fullmatch(r"[^\s#]+", call.name):
            raise FormatError(
                f'a manifest cannot express call "{call.name}": it allows a plain name, and one batch each way'
            )
        lines.append(f"call {call.name} {call.command} {call.phases}")
        for kind, slices in (("input", call.inputs), ("output", call.outputs)):
            lines += [f"{kind} {call.name} {' '.join(map(str, row))}" for row in slices.tolist()]
    return "\n".join([*lines, ""])
