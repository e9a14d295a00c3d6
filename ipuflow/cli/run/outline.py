"""The outline of a pipeline file: a digest of each operation, kernel, array and option in it, by name.

`run` keeps the outline in the cache, and `explain` compares it with the file as it is now, to name what has changed.
"""

import contextlib
import difflib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, NamedTuple

from ipuflow.cache.results import literal
from ipuflow.cache.storage.store import Record
from ipuflow.cache.survey import Lazy, Pending, State
from ipuflow.cache.values import text_digest
from ipuflow.cli.run.script import Script
from ipuflow.ir.nodes import Computation, Node
from ipuflow.ir.traced import TracedGraph
from ipuflow.stages.build.assemble import device_files
from ipuflow.stages.build.builds import GraphBuild
from ipuflow.stages.pipeline import Pipeline

_FORMAT = 1
_DIGITS = 10
_MOST_PIPELINES = 64  # of one dict


class _Operation(NamedTuple):
    """Its digests leave out all numbering, so that one more operation does not change those after it."""

    name: str
    content: str  # its nodes' primitives, types and options
    wiring: str  # how far back their operands are


class Change(NamedTuple):
    what: str  # such as "kernel damping"
    how: str  # "changed", "is new" or "is gone"

    def __str__(self) -> str:
        return f"{self.what} {self.how}"


@dataclass
class Changes:
    listed: list[Change] = field(default_factory=list)
    # For the digest of a graph or of its kernels, as a stage's argument: the parts of it that changed.
    within: dict[str, list[str]] = field(default_factory=dict)


def keep_outline(script: Script, states: Mapping[Lazy, State]) -> None:
    earlier = _earlier_outline(script)
    outline = _outline(script, states, earlier)
    if outline != earlier:
        with contextlib.suppress(OSError):  # a store that cannot be written has been warned about
            script.executor.catalogue.keep_note(_note_name(script), outline)


def changes_since_last_run(script: Script, states: Mapping[Lazy, State]) -> Changes:
    changes = Changes()
    if not (earlier := _earlier_outline(script)):
        return changes
    now = _outline(script, states, earlier)
    changes.listed += _differences("option", earlier["options"], now["options"], ("is no longer set", "is now set"))
    changes.listed += _differences("file", earlier["device"], now["device"])
    for name, pipeline in _pipelines(script).items():
        if name in earlier["pipelines"]:
            own = _pipeline_changes(pipeline, earlier["pipelines"][name], now["pipelines"][name], changes.within)
            changes.listed += [Change(f"{name}: {what}" if name else what, how) for what, how in own]
    return changes


def _note_name(script: Script) -> str:
    return f"outline_{text_digest(str(script.path.resolve()))[:32]}"


def _earlier_outline(script: Script) -> Record | None:
    outline = script.executor.catalogue.note(_note_name(script))
    return outline if outline and outline.get("format") == _FORMAT else None


def _pipelines(script: Script) -> dict[str, Pipeline]:
    named = [(name or "", entry) for name, entry in script.entries.items() if isinstance(entry, Pipeline)]
    return dict(named[:_MOST_PIPELINES])


def _digest(value: Any) -> str:
    return literal(value, "a part of the pipeline").digest[:_DIGITS]


def _outline(script: Script, states: Mapping[Lazy, State], earlier: Record | None) -> Record:
    known = earlier["pipelines"] if earlier else {}
    return {
        "format": _FORMAT,
        "options": {name: _digest(value) for name, value in script.scope.settings.items()},
        "device": {f"device/{name}": _digest(text) for name, text in device_files().items()},
        "pipelines": {
            name: _pipeline_outline(pipeline, states, known.get(name, {}))
            for name, pipeline in _pipelines(script).items()
        },
    }


def _pipeline_outline(pipeline: Pipeline, states: Mapping[Lazy, State], earlier: Record) -> Record:
    """Arrays are left out unless they have been hashed already."""

    def digests(arrays: Mapping[str, Lazy]) -> dict[str, str]:
        hashed = {name: states[array] for name, array in arrays.items() if array in states}
        return {f'"{name}"': state.digest[:_DIGITS] for name, state in hashed.items() if not isinstance(state, Pending)}

    build = pipeline._build
    kernels = defaultdict(list)
    for source in build.kernels:
        kernels[source.name].append(source)
    outline: Record = {
        "kernels": {name: _digest(sources) for name, sources in kernels.items()},
        "input": digests(pipeline._inputs or {}),
        "parameter": digests(pipeline._parameters),
        "graph": None,
        "operations": [],
    }
    if isinstance(build, GraphBuild):
        outline["graph"] = build.as_written._result.digest
        if outline["graph"] == earlier.get("graph"):
            outline["operations"] = earlier["operations"]
        else:
            outline["operations"] = [list(operation) for operation in _operations(build.traced.computation)]
    return outline


def _nodes_by_operation(computation: Computation) -> list[list[int]]:
    indices = defaultdict(list)
    for index, node in enumerate(computation.nodes):
        indices[node.operation or index].append(index)
    return list(indices.values())


def _operations(computation: Computation) -> Iterator[_Operation]:
    for indices in _nodes_by_operation(computation):
        nodes = [computation.nodes[index] for index in indices]
        content = [(node.op, node.type, _unnumbered(node.options)) for node in nodes]
        wiring = [[index - operand for operand in computation.nodes[index].inputs] for index in indices]
        yield _Operation(_name_of(nodes), _digest(content), text_digest(wiring)[:_DIGITS])


def _unnumbered(options: Any) -> Any:
    if not is_dataclass(options):
        return options
    return [getattr(options, option.name) for option in fields(options) if option.name != "number"]


def _name_of(nodes: list[Node]) -> str:
    if named := [node for node in nodes if node.name]:
        return str(named[0])
    return nodes[0].operation or nodes[0].op


def _pipeline_changes(pipeline: Pipeline, old: Record, new: Record, within: dict[str, list[str]]) -> list[Change]:
    build = pipeline._build
    kernels = _differences("kernel", old["kernels"], new["kernels"])
    within[literal(build.kernels, "the kernels").digest] = [change.what for change in kernels]
    operations = []
    if isinstance(build, GraphBuild) and old["graph"] != new["graph"]:
        operations = _operation_changes(build.traced, old["operations"], new["operations"])
        within[new["graph"]] = [change.what for change in operations]
    arrays = [
        Change(f"the value of {kind} {name}", "changed")
        for kind in ("input", "parameter")
        for name, digest in new[kind].items()
        if old[kind].get(name, digest) != digest
    ]
    return [*operations, *kernels, *arrays]


def _differences(
    kind: str, old: Mapping[str, str], new: Mapping[str, str], words: tuple[str, str] = ("is gone", "is new")
) -> list[Change]:
    gone, added = words
    return [
        Change(f"{kind} {name}", gone if name not in new else added if name not in old else "changed")
        for name in {**old, **new}
        if old.get(name) != new.get(name)
    ]


def _operation_changes(traced: TracedGraph, old_rows: list[list[str]], new_rows: list[list[str]]) -> list[Change]:
    """An insertion changes the wiring of all that reaches across it, so wiring counts only if nothing else differs."""
    old = [_Operation(*row) for row in old_rows]
    new = [_Operation(*row) for row in new_rows]
    labels = [traced.node_labels[indices[0]] for indices in _nodes_by_operation(traced.computation)]

    def located(position: int) -> str:
        place = ", ".join(filter(None, (labels[position].scope, labels[position].source)))
        return f"{new[position].name} ({place})" if place else new[position].name

    changes = []
    matcher = difflib.SequenceMatcher(None, [row.content for row in old], [row.content for row in new])
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if tag == "equal":
            continue
        before = [row.name for row in old[old_start:old_end]]
        after = {row.name for row in new[new_start:new_end]}
        gone = [name for name in before if name not in after]
        for position in range(new_start, new_end):
            changes.append(Change(located(position), _how_it_came(new[position].name, before, gone)))
        changes += [Change(name, "is gone") for name in gone]
    if changes:
        return changes
    rewired = [position for position, row in enumerate(new) if row.wiring != old[position].wiring]
    return [Change(located(position), "has other operands") for position in rewired]


def _how_it_came(name: str, before: list[str], gone: list[str]) -> str:
    """It takes what it replaces out of `gone`. An output can only replace an output, and an operator an operator."""

    def kind(name: str) -> str:
        return name.partition(" ")[0] if " " in name else "operator"

    if name in before:
        return "changed"
    for earlier in gone:
        if kind(earlier) == kind(name):
            gone.remove(earlier)
            return f"replaces {earlier}"
    return "is new"
