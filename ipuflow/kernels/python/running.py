"""Python runs the same text as the compiler is given, with its lines numbered as in the user's files."""

import ast
import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from ipuflow.base.callers import user_line
from ipuflow.kernels.errors import KernelError
from ipuflow.kernels.python.arrays import PythonArray, PythonType
from ipuflow.kernels.python.workers import WorkerThreads
from ipuflow.kernels.source import KernelSource, declared_type, parse
from ipuflow.kernels.types import ALIASES, F16, F32, TYPES, Type
from ipuflow.target.chip import WORKERS

_FROM_NUMPY = (
    *("all", "any", "ceil", "copysign", "cos", "exp", "exp2", "floor", "isnan", "log", "log2", "maximum", "minimum"),
    *("rint", "sin", "sqrt", "tanh", "trunc"),
)


def run(source: KernelSource, origins: Mapping[int, tuple[str, int]], arguments: Sequence[Any]) -> None:
    """`origins` gives the user's file and line for each statement of the text. One that has none stays as it is."""
    tree = parse(source.text, source.name)
    names = {getattr(node, "attr", None) or getattr(node, "id", None) for node in ast.walk(tree)}
    # One worker is simpler to follow, if that means the same.
    workers = WorkerThreads(WORKERS if "worker" in names else 1)
    language = _language(workers)
    module: dict[str, Any] = language | {"lang": SimpleNamespace(**language)}
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef | ast.Assign | ast.AnnAssign):
            file, _ = origins.get(statement.lineno, (f"<{source.name}>", 0))
            body = [ast.fix_missing_locations(_AsPython(origins).visit(statement))]
            exec(compile(ast.Module(body, []), file, "exec"), module)
    flat = {id(argument): np.ascontiguousarray(argument) for argument in arguments if isinstance(argument, np.ndarray)}
    given = [
        PythonArray(
            parameter.name, flat[id(argument)].reshape(-1).view(np.uint8), TYPES[parameter.type], parameter.is_written
        )
        if parameter.is_array
        else argument
        for parameter, argument in zip(source.parameters, arguments, strict=True)
    ]

    def work() -> None:
        with np.errstate(all="ignore"):
            module[source.name](*given)

    workers.run(work)
    for parameter, argument in zip(source.parameters, arguments, strict=True):
        if parameter.is_written:
            argument[...] = flat[id(argument)]


class _AsPython(ast.NodeTransformer):
    """Spells out what differs from Python: an annotation converts, and `v += w` makes a new vector."""

    def __init__(self, origins: Mapping[int, tuple[str, int]]) -> None:
        self.origins = origins
        self.line = 1

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.stmt):
            self.line = self.origins.get(node.lineno, ("", node.lineno))[1]
        if isinstance(node, ast.stmt | ast.expr | ast.arg | ast.keyword):
            node.lineno = node.end_lineno = self.line
            node.col_offset = node.end_col_offset = 0
        match self.generic_visit(node):
            case ast.FunctionDef(_, given) as definition:
                for parameter in (*given.posonlyargs, *given.args, *given.kwonlyargs):
                    value = _as_declared(ast.Name(parameter.arg, ast.Load()), parameter.annotation)
                    if isinstance(value, ast.Call):
                        definition.body.insert(0, ast.Assign([ast.Name(parameter.arg, ast.Store())], value))
                    parameter.annotation = None
                definition.decorator_list = []
                definition.returns = None
            case ast.AnnAssign(target, annotation, assigned):
                statement = ast.Assign([target], _as_declared(assigned, annotation)) if assigned else ast.Pass()
                return ast.copy_location(statement, node)
            case ast.AugAssign(ast.Name(name) as target, op, operand):
                return ast.copy_location(ast.Assign([target], ast.BinOp(ast.Name(name, ast.Load()), op, operand)), node)
        return node


def _as_declared(value: ast.expr, annotation: ast.expr | None) -> ast.expr:
    if not isinstance(type := declared_type(annotation), Type):
        return value
    return ast.Call(ast.Attribute(ast.Name("lang", ast.Load()), repr(type), ast.Load()), [value], [])


def _language(workers: WorkerThreads) -> dict[str, Any]:
    random = SimpleNamespace(generator=np.random.default_rng(0))
    single = PythonType(TYPES[F32])

    def seed(value: int, stream: int = 0) -> None:
        random.generator = np.random.default_rng([int(word) & 0xFFFFFFFF for word in (value, stream, workers.current)])

    return {
        **{name: PythonType(type) for name, type in (TYPES | ALIASES).items()},
        **{name: getattr(np, name) for name in _FROM_NUMPY},
        **{function.__name__: function for function in (abs, breakpoint, divmod, len, pow, print, range, seed)},
        "_math_pow": lambda x, y: single(x) ** y,
        "all_max": functools.partial(workers.combine, np.fmax),
        "all_min": functools.partial(workers.combine, np.fmin),
        "all_sum": functools.partial(workers.combine, operator.add),
        "asm": _refuse_assembly,
        "barrier": workers.barrier,
        "bitcast": _bitcast,
        "bool": lambda x: x != 0,
        "erf": functools.partial(_lane_by_lane, math.erf),
        "erfc": functools.partial(_lane_by_lane, math.erfc),
        "inf": math.inf,
        "local": lambda type, length: PythonArray(
            "a local array", np.zeros(type.type.size * length, np.uint8), type.type
        ),
        "max": functools.partial(_extreme, np.fmax),
        "min": functools.partial(_extreme, np.fmin),
        "multiple_of": lambda n, factor: n,
        "nan": math.nan,
        "normal": lambda type=single: type(*random.generator.standard_normal(type.type.lanes)),
        "parallel": workers.parallel,
        "pi": math.pi,
        "random_bits": lambda: random.generator.integers(1 << 32, dtype=np.uint32),
        "rsqrt": lambda x: 1 / np.sqrt(x),
        "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "sum": _sum,
        "uniform": lambda type=single: type(*random.generator.random(type.type.lanes, np.float32)),
        "unrolled": range,
        "where": _where,
        "worker": lambda: workers.current,
    }


def _refuse_assembly(*arguments: object, **keywords: object) -> NoReturn:
    raise KernelError(f"{user_line()}: Python cannot run assembly; use .run(ipu.sim.Tile(), ...), and print")


def _lane_by_lane(function: Callable[[float], float], x: Any) -> Any:
    return np.vectorize(function, [np.result_type(x, 0.0)])(x)[()]


def _extreme(pick: Callable[[Any, Any], Any], first: Any, *others: Any) -> Any:
    items = (first, *others) if others else first if isinstance(first, tuple) else np.atleast_1d(first)
    result = functools.reduce(pick, items)
    return result if any(isinstance(item, np.generic | np.ndarray) for item in items) else result.item()


def _where(test: object, a: Any, b: Any) -> Any:
    return np.where(np.asarray(test), a, b)[()]


def _sum(items: Any) -> Any:
    if isinstance(items, tuple):
        return sum(items)
    lanes = np.asarray(items)
    return lanes.sum(dtype=np.float32 if lanes.dtype.kind == "f" else np.int32)


def _bitcast(value: Any, wanted: PythonType) -> Any:
    lanes = np.atleast_1d(value)
    if lanes.itemsize == 8:  # a Python number
        lanes = lanes.astype(np.float32 if lanes.dtype.kind == "f" else np.uint32)
    if lanes.nbytes == 2:
        lanes = lanes.view(np.uint16).astype(np.uint32)
    bits = lanes.view(wanted.type.kind)
    return bits[0] if len(bits) == 1 or (wanted.type == Type(F16) and len(lanes) == 1) else bits
