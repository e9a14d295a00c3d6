"""`ipuflow explain`."""

import json
from collections.abc import Sequence
from pathlib import Path

from ipuflow.base.diagram import Box, diagram
from ipuflow.base.text import one_line
from ipuflow.cache.explain import Forecast, forecast
from ipuflow.cli.arguments import write_output
from ipuflow.cli.display import print_table, show
from ipuflow.cli.run.outline import changes_since_last_run
from ipuflow.cli.run.script import Script, ScriptError

_MOST_CHANGES = 20
_COLOURS = {"will run": "#e8603c", "may run": "#e0a800", "cached": "#3cb179"}


def explain_file(script: Script, until: str | None, check: bool, drawing: Path | None, as_json: bool) -> None:
    targets = [artifact for job in script.jobs(until, check) for artifact in job.artifacts]
    script.check_settings(stages_have_run=False)
    changes = changes_since_last_run(script, script.executor.survey(targets))
    stages = forecast(script.executor, targets, changes.within)
    if not any(stage.will_run or stage.may_run for stage in stages):
        changes.listed.clear()  # the file is back as it was in some earlier run
    if drawing:
        _draw(stages, drawing)
    if as_json:
        listed = [
            {"name": stage.name, "status": stage.status, "reasons": list(stage.reasons), "needs": list(stage.needs)}
            for stage in stages
        ]
        print(json.dumps({"stages": listed, "changes": list(map(str, changes.listed))}), file=script.stdout)
        return
    if changes.listed:
        lines = [f"  {one_line(str(change))}" for change in changes.listed[:_MOST_CHANGES]]
        if len(changes.listed) > _MOST_CHANGES:
            lines.append(f"  and {len(changes.listed) - _MOST_CHANGES:,} more")
        show("\n".join(["Since a stage last ran for this file:", *lines, ""]), script.stdout)
    rows = [(stage.name, stage.status, "; ".join(stage.reasons)) for stage in stages]
    print_table(script.stdout, ("stage", "status", "why"), rows)
    show(f"\n{_work_to_do(stages)}", script.stdout)


def _work_to_do(stages: Sequence[Forecast]) -> str:
    certain = ", ".join(one_line(stage.name) for stage in stages if stage.will_run)
    possible = ", ".join(one_line(stage.name) for stage in stages if stage.may_run and not stage.will_run)
    if not certain and not possible:
        return "Nothing is to be redone."
    work = "; then, ".join(filter(None, (certain, possible and f"if their inputs change, {possible}")))
    return f"To be redone: {work}. They reuse each item, such as a kernel or a tile's image, whose inputs are the same."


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
