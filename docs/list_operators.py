"""Rewrite the tables at the end of operators.md from the operators' definitions. `make test` runs this."""

import inspect
from itertools import groupby
from pathlib import Path

from ipuflow.ops import OPERATORS
from ipuflow.ops.ufuncs import UFUNCS

PAGE, HEADING = Path(__file__).parent / "reference/operators.md", "## All operators\n"
LETTERS = {"float16": "h", "float32": "f", "int32": "i", "bool": "b", "int8": "n", "float8_e4m3fnuz": "q"}
SHARED_TABLES = {
    "adaptive": "pooling",
    "arithmetic": "elementwise",
    "arranging": "movement",
    "contraction": "products",
    "folds": "reductions",
    "positions": "indexing",
    "searching": "indexing",
    "sparse": "products",
    "statistics": "reductions",
}


def row(name: str) -> str:
    operator = OPERATORS[name]
    parameters = inspect.signature(operator).parameters.values()
    arguments = ", ".join(str(parameter.replace(annotation=parameter.empty)) for parameter in parameters)
    arguments = arguments.replace("'", '"')
    summary = " ".join((operator.__doc__ or "").split("\n\n")[0].split())
    summary = summary.replace("|", r"\|").replace("*", r"\*").replace("<", "&lt;")
    letters = "".join(letter for dtype, letter in LETTERS.items() if dtype in operator.dtypes)
    return f"| `{name}({arguments})` | {letters} | {summary} |"


def home(name: str) -> str:
    """The title of its table, which is the name of the module that defines it, unless that shares another's."""
    module = OPERATORS[name].__module__.rpartition(".")[2]
    return "elementwise" if name in UFUNCS else SHARED_TABLES.get(module, module)


def page() -> str:
    lines = [PAGE.read_text().partition(HEADING)[0] + HEADING]
    lines.append(
        "The types are those that an operator works in: `h` float16, `f` float32, `i` int32, `b` bool, "
        "`n` the narrow integers (int8, uint8, int16 and uint16), and `q` both FP8 formats."
    )
    for title, names in groupby(sorted(OPERATORS, key=home), key=home):
        lines += ["", f"| {title.capitalize()} | Types | Gives |", "|---|---|---|", *map(row, names)]
    return "\n".join([*lines, ""])


if __name__ == "__main__" and page() != PAGE.read_text():
    PAGE.write_text(page())
