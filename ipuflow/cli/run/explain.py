"""`ipuflow explain`."""

import html
import json
from collections.abc import Sequence
from pathlib import Path

from ipuflow.cache.explain import Forecast, forecast
from ipuflow.cli.arguments import write_output
from ipuflow.cli.display import print_table
from ipuflow.cli.run.script import Script, ScriptError

_COLOURS = {"will run": "#f4a582", "may run": "#fde6a8", "cached": "#b8e0c2"}
_WIDTH, _HEIGHT, _GAP = 150, 40, 24


def explain_file(script: Script, until: str | None, check: bool, drawing: Path | None, as_json: bool) -> None:
    targets = [each for job in script.jobs(until, check) for artifacts in job.stages.values() for each in artifacts]
    script.check_settings(stages_have_run=False)
    forecasts = forecast(script.executor, targets)
    if drawing:
        _draw(forecasts, drawing)
    if as_json:
        stages = [
            {"name": each.name, "status": each.status, "reasons": list(each.reasons), "needs": list(each.needs)}
            for each in forecasts
        ]
        print(json.dumps({"stages": stages}), file=script.stdout)
    else:
        print_table(
            script.stdout,
            ("stage", "status", "why"),
            [(each.name, each.status, "; ".join(each.reasons)) for each in forecasts],
        )


def _draw(forecasts: Sequence[Forecast], path: Path) -> None:
    if path.suffix not in (".svg", ".dot"):
        raise ScriptError(f"--graph takes a file that ends in .svg or .dot, not {path}")
    write_output(path, [(_as_svg if path.suffix == ".svg" else _as_dot)(forecasts).encode()])


def _as_dot(forecasts: Sequence[Forecast]) -> str:
    lines = ["digraph stages {", '  node [shape=box, style="rounded,filled", fontname=Helvetica];']
    for each in forecasts:
        name, label = json.dumps(each.name), json.dumps(f"{each.name}\n{each.status}")
        lines.append(f'  {name} [label={label}, fillcolor="{_COLOURS[each.status]}"];')
        lines += [f"  {json.dumps(producer)} -> {name};" for producer in each.needs]
    return "\n".join([*lines, "}", ""])


def _as_svg(forecasts: Sequence[Forecast]) -> str:
    """One stage to a row. An edge that skips rows arcs out to the right, further the more it skips."""
    row = {each.name: index for index, each in enumerate(forecasts)}
    pitch, right = _HEIGHT + _GAP, _GAP + _WIDTH
    shapes = []
    for each in forecasts:
        top = _GAP + pitch * row[each.name]
        for producer in each.needs:
            skipped, start = row[each.name] - row[producer], _GAP + pitch * row[producer]
            bulge = right + 24 * (abs(skipped) + 1)
            straight = f"M{_GAP + _WIDTH // 2} {start + _HEIGHT} V{top}"
            arc = f"M{right} {start + 28} C{bulge} {start + 28} {bulge} {top + 12} {right} {top + 12}"
            shapes.append(
                f'<path d="{straight if skipped == 1 else arc}" fill="none" stroke="#777" marker-end="url(#tip)"/>'
            )
        centre = _GAP + _WIDTH // 2
        shapes += [
            f'<rect x="{_GAP}" y="{top}" width="{_WIDTH}" height="{_HEIGHT}" rx="8" fill="{_COLOURS[each.status]}"/>',
            f'<text x="{centre}" y="{top + 17}" font-weight="bold">{html.escape(each.name)}</text>',
            f'<text x="{centre}" y="{top + 32}">{each.status}</text>',
        ]
    size = f'width="{right + 24 * (len(row) + 1)}" height="{_GAP + pitch * len(row)}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" '
        'text-anchor="middle">\n'
        '<marker id="tip" refX="7" refY="4" markerWidth="8" markerHeight="8" orient="auto">'
        '<path d="M0 0L8 4L0 8" fill="#777"/></marker>\n' + "\n".join(shapes) + "\n</svg>\n"
    )
