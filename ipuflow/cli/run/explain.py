"""`ipuflow explain`."""

import json
from collections.abc import Sequence
from pathlib import Path

from ipuflow.base.diagram import Box, diagram
from ipuflow.base.text import one_line
from ipuflow.cache.explain import Forecast, forecast
from ipuflow.cli.arguments import write_output
from ipuflow.cli.display import print_table
from ipuflow.cli.run.script import Script, ScriptError

_COLOURS = {"will run": "#e8603c", "may run": "#e0a800", "cached": "#3cb179"}


def explain_file(script: Script, until: str | None, check: bool, drawing: Path | None, as_json: bool) -> None:
    targets = [artifact for job in script.jobs(until, check) for artifact in job.artifacts]
    script.check_settings(stages_have_run=False)
    stages = forecast(script.executor, targets)
    if drawing:
        _draw(stages, drawing)
    if as_json:
        listed = [
            {"name": stage.name, "status": stage.status, "reasons": list(stage.reasons), "needs": list(stage.needs)}
            for stage in stages
        ]
        print(json.dumps({"stages": listed}), file=script.stdout)
    else:
        rows = [(stage.name, stage.status, "; ".join(stage.reasons)) for stage in stages]
        print_table(script.stdout, ("stage", "status", "why"), rows)


def _draw(stages: Sequence[Forecast], path: Path) -> None:
    if path.suffix not in (".svg", ".dot"):
        raise ScriptError(f"--graph takes a file that ends in .svg or .dot, not {path}")
    text = _as_svg(stages) if path.suffix == ".svg" else _as_dot(stages)
    write_output(path, [text.encode()])


def _as_dot(stages: Sequence[Forecast]) -> str:
    def quoted(*lines: str) -> str:
        return json.dumps("\n".join(map(one_line, lines)), ensure_ascii=False)

    lines = ["digraph stages {", "  node [shape=box, style=rounded, penwidth=2, fontname=Helvetica];"]
    for stage in stages:
        name = quoted(stage.name)
        lines.append(f'  {name} [label={quoted(stage.name, stage.status)}, color="{_COLOURS[stage.status]}"];')
        lines += [f"  {quoted(producer)} -> {name};" for producer in stage.needs]
    return "\n".join([*lines, "}", ""])


def _as_svg(stages: Sequence[Forecast]) -> str:
    position = {stage.name: index for index, stage in enumerate(stages)}
    boxes = [
        Box(stage.name, stage.status, _COLOURS[stage.status], [position[producer] for producer in stage.needs])
        for stage in stages
    ]
    return f"{diagram(boxes)}\n"
