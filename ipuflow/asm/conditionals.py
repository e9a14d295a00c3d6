"""The state of nested if, else and endif, for the preprocessor and for the assembler's own directives."""

from collections.abc import Callable
from dataclasses import dataclass

from ipuflow.asm.source import Line, SourceMistakeError


@dataclass
class _Block:
    opened: Line
    active: bool
    settled: bool  # no later branch may be taken
    seen_else: bool = False


class Conditionals:
    """Tests are functions, because those inside a skipped branch must not be evaluated."""

    def __init__(self, closer: str) -> None:
        self.closer = closer
        self.blocks: list[_Block] = []

    @property
    def active(self) -> bool:
        return not self.blocks or self.blocks[-1].active

    def open(self, line: Line, test: Callable[[], bool]) -> None:
        taken = self.active and test()
        self.blocks.append(_Block(line, taken, taken or not self.active))

    def switch(self, test: Callable[[], bool] | None) -> None:
        """Go on to an else-if, or with None to the else."""
        if not self.blocks or self.blocks[-1].seen_else:
            raise SourceMistakeError("this branch has no open if, or follows its else")
        block = self.blocks[-1]
        block.active = not block.settled and (test is None or test())
        block.settled |= block.active
        block.seen_else = test is None

    def close(self) -> None:
        if not self.blocks:
            raise SourceMistakeError(f"this {self.closer} has no open if")
        self.blocks.pop()

    def finish(self) -> None:
        if self.blocks:
            raise self.blocks[-1].opened.error(f"this condition has no {self.closer}")
