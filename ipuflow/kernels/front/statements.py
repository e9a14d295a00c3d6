"""Running statements, and inlining functions."""

import ast
from abc import abstractmethod
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from ipuflow.base.syntax import parse_module
from ipuflow.kernels import integers
from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front import builtins, lanes, operators
from ipuflow.kernels.front.analysis import sharing
from ipuflow.kernels.front.context import Choices, Mode, number
from ipuflow.kernels.front.expressions import Evaluator, Function, unsupported
from ipuflow.kernels.front.memory import ArrayValue
from ipuflow.kernels.front.values import LaneValue
from ipuflow.kernels.front.variables import Join, Names, describe
from ipuflow.kernels.ir import EFFECTS, BasicBlock
from ipuflow.kernels.source import declared_type
from ipuflow.kernels.types import TRUTHS, Type

_DEEPEST_CALL = 24
_MOST_STATEMENTS = 250_000  # once loops are unrolled and helpers inlined, even if they fold to nothing


class _Top(NamedTuple):
    """How things stood before a list of statements."""

    block: BasicBlock
    names: Names
    nodes_made: int


@cache
def _library() -> Names:
    module: Names = {}
    for statement in parse_module(Path(__file__).with_name("library.txt").read_text()).body:
        match statement:
            case ast.FunctionDef(name):
                module[name] = Function(statement, module, is_library=True)
            case ast.Assign([ast.Name(name)], value):
                module[name] = ast.literal_eval(value)
    return module


class Interpreter(Evaluator):
    def __init__(self, choices: Choices) -> None:
        super().__init__(choices)
        self.callers: list[Function] = []
        self.statements_run = 0
        self.sharing_depth = 0  # of calls, at the loop that is being shared
        self.returns = Join()
        self.continues: Join | None = None
        self.breaks: Join | None = None

    @abstractmethod
    def run_loop(self, statement: ast.For | ast.While) -> None: ...

    @abstractmethod
    def run_if(self, statement: ast.If) -> None: ...

    def load_module(self, tree: ast.Module) -> None:
        for statement in tree.body:
            if isinstance(statement, ast.FunctionDef):
                self.module[statement.name] = Function(statement, self.module)
            elif isinstance(statement, ast.Assign | ast.AnnAssign):
                self.run([statement])
                self.module.update(self.names)
                self.names = {}
            elif not isinstance(statement, ast.Import | ast.ImportFrom) and not _is_docstring(statement):
                raise MistakeError("only constants and functions can be defined outside a kernel", statement.lineno)

    def library(self, name: str, *arguments: object) -> object:
        return self.call(_library()[name], arguments, {})

    def inline(self, function: Function, arguments: Sequence[object], keywords: Names) -> object:
        if len(self.callers) >= _DEEPEST_CALL:
            name = function.definition.name
            raise MistakeError(f"calls nest over {_DEEPEST_CALL} deep in {name}; helpers are inlined, so use a loop")
        memory = self.memory
        start = self.b.block
        saved = self.names, self.module, self.in_library, self.returns, self.continues, self.breaks
        guards = memory.guards
        line = memory.line
        self.callers.append(function)
        try:
            self.names = {}
            self.module = function.module
            self.names = self._bind(function.definition, arguments, keywords)
            self.in_library = function.is_library
            self.returns = Join()
            self.continues = None
            self.breaks = None
            self.run(function.definition.body)
            self.leave(self.returns, {"": None})
            self.arrive(self.returns, start)
            if not self.is_reachable:
                raise MistakeError(f"{function.definition.name} never returns: a loop in it has no way out")
            return self.defined(self.names[""])
        finally:
            self.callers.pop()
            self.names, self.module, self.in_library, self.returns, self.continues, self.breaks = saved
            memory.guards = guards
            memory.line = line

    def _bind(self, definition: ast.FunctionDef, arguments: Sequence[object], keywords: Names) -> Names:
        given = definition.args
        name = definition.name
        positional = [*given.posonlyargs, *given.args]
        if given.vararg or given.kwarg:
            raise MistakeError(f"{name} takes * or ** arguments, which kernels do not have; pass a tuple")
        if len(arguments) > len(positional):
            raise MistakeError(f"{name} takes {len(positional)} arguments, not {len(arguments)}")
        names: Names = {declared.arg: argument for declared, argument in zip(positional, arguments, strict=False)}
        defaults = [*[None] * (len(positional) - len(given.defaults)), *given.defaults, *given.kw_defaults]
        keywords = dict(keywords)
        for parameter, default in zip([*positional, *given.kwonlyargs], defaults, strict=True):
            if parameter.arg not in names:
                if parameter.arg not in keywords and default is None:
                    raise MistakeError(f'{name} needs the argument "{parameter.arg}"')
                names[parameter.arg] = (
                    keywords.pop(parameter.arg) if parameter.arg in keywords or not default else self.evaluate(default)
                )
            if parameter.annotation:
                names[parameter.arg] = self._as_declared(names[parameter.arg], parameter.annotation)
        if keywords:
            raise MistakeError(f'{name} cannot take "{next(iter(keywords))}" as a keyword here')
        return names

    def _as_declared(self, thing: object, annotation: ast.expr) -> object:
        declared = declared_type(annotation)
        return builtins.construct(self, declared, thing) if isinstance(declared, Type) else thing

    def run(self, statements: Sequence[ast.stmt]) -> None:
        top = _Top(self.b.block, dict(self.names) if self.specialised else {}, self.b.nodes_made)
        for position, statement in enumerate(statements):
            if not self.is_reachable:
                return
            if not self.in_library:
                self.memory.line = statement.lineno
            try:
                self._run(statement)
            except MistakeError as mistake:
                if mistake.line is None and not self.in_library:
                    mistake.line = statement.lineno
                raise
            if statement in self.specialised and self._specialise(statements, position, top):
                return

    def _specialise(self, body: Sequence[ast.stmt], position: int, top: _Top) -> bool:
        """Trace what follows a named test three times. In two the test is a constant, so its `where`s fold away.

        If nothing has happened before the test, each copy starts from the top, so that few values cross the branch.
        """
        name, _ = plain_assignment(body[position]) or ("", None)
        test = self.names.get(name)
        if not isinstance(test, LaneValue) or test.type.lanes == 1:
            return False
        may_repeat = self.b.block is top.block and not any(
            node.op in EFFECTS and node.number > top.nodes_made for node in top.block.nodes
        )
        if may_repeat:
            self.b.forget_since(top.nodes_made, lambda node: node.file == "a" and node.op != "constant")
        specialised = self.specialised

        def run_with(value: object) -> None:
            if may_repeat:
                self.names = dict(top.names)
                self.run(body[:position])
            self.names[name] = value
            self.run(body[position + 1 :])

        # The copies would multiply if a second test had its own too.
        with self.widened(self.lanes, frozenset(other for other in specialised if isinstance(other, ast.AugAssign))):
            lanes.by_agreement(self, test, *(partial(run_with, value) for value in (True, False, test)))
        return True

    def _run(self, statement: ast.stmt) -> None:
        self.statements_run += 1
        if self.statements_run > _MOST_STATEMENTS:
            raise MistakeError(f"the kernel grows past {_MOST_STATEMENTS:,} statements; unroll less")
        match statement:
            case ast.Assign(targets, value):
                result = self.evaluate(value)
                for target in targets:
                    self.assign(target, result)
                if isinstance(result, LaneValue) and result.type.kind in TRUTHS:
                    self.tests[result.parts[0]] = statement
            case ast.Return(value):
                if self.is_sharing and len(self.callers) == self.sharing_depth:
                    self.refuse_to_leave("return")
                self.leave(self.returns, {"": value and self.evaluate(value)})
            case ast.AugAssign(ast.Name(name), op, value) if statement in self.specialised:
                nothing = lanes.neutral_term(self.names[name], op)
                for term in lanes.terms_of(self, number(self.evaluate(value)), nothing):
                    self.names[name] = operators.binary(self, op, self.read(name), term)
            case ast.AugAssign(ast.Name(name), op, value):
                self.names[name] = operators.binary(self, op, self.read(name), self.evaluate(value))
            case ast.AugAssign(ast.Subscript(base, index), op, value):
                array, position = self.subscripted(base, index)
                self._store(
                    array, position, operators.binary(self, op, self.item(array, position), self.evaluate(value))
                )
            case ast.AnnAssign(target, annotation, value):
                if value:
                    self.assign(target, self._as_declared(self.evaluate(value), annotation))
            case ast.If():
                self.run_if(statement)
            case ast.For() | ast.While():
                if statement.orelse:
                    raise MistakeError("a kernel's loops have no else; set a flag before the break instead")
                self.run_loop(statement)
            case ast.Break() | ast.Continue():
                if (join := self.breaks if isinstance(statement, ast.Break) else self.continues) is None:
                    raise MistakeError("this is not inside a loop")
                self.leave(join)
            case ast.Expr(value):
                self.evaluate(value)
            case ast.Pass():
                pass
            case _:
                raise unsupported(statement)

    def refuse_to_leave(self, word: str) -> None:
        self.note_effect(f"a loop of the kernel is left by {word}")
        raise MistakeError(f"a parallel loop cannot be left by {word}, as other workers have its later passes")

    def assign(self, target: ast.expr, thing: object) -> None:
        match target:
            case ast.Name(name):
                self.names[name] = thing
            case ast.Subscript(base, index) if not isinstance(index, ast.Slice):
                self._store(*self.subscripted(base, index), thing)
            case ast.Tuple(targets) | ast.List(targets):
                if isinstance(thing, LaneValue) and thing.type.lanes > 1:
                    thing = tuple(self.item(thing, lane) for lane in range(thing.type.lanes))
                if not isinstance(thing, tuple) or len(thing) != len(targets):
                    raise MistakeError(f"{describe(thing)} cannot be unpacked into {len(targets)} variables")
                for part, item in zip(targets, thing, strict=True):
                    self.assign(part, item)
            case _:
                raise MistakeError("only a variable or one element of an array can be assigned to; use a loop")

    def _store(self, array: object, index: object, thing: object) -> None:
        if not isinstance(array, ArrayValue):
            raise MistakeError(f"{describe(array)} cannot be changed in place; only an Out, InOut or local array can")
        memory = self.memory
        position = self.index_into(array, index)
        store = partial(memory.store, array, position, number(thing))
        if not self.is_sharing and array.arrays & ~memory.private:
            self.note_effect("the kernel stores something outside its for loops")
            is_for_all = self.choices.mode is Mode.SHARED and sharing.sole_worker(self, memory.guards) is None
            if is_for_all and memory.splits_a_word(array, position):
                # If this is allowed at all, the workers agree on what to store, so one can do it for the rest.
                self.branch(integers.is_zero(self.b, self.worker), store, lambda: None, is_guard=False)
                return
        store()


def plain_assignment(statement: ast.stmt) -> tuple[str, ast.expr] | None:
    match statement:
        case ast.Assign([ast.Name(name)], value) | ast.AugAssign(ast.Name(name), _, value):
            return name, value
    return None


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
