"""Items: calls of a pure function, made inside a stage, that the cache keeps one by one.

The compiler marks such functions here, and knows nothing of the cache. The stage that is running supplies the rest.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, Protocol, TypeVar, TypeVarTuple, cast

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")


class ItemFunction(Generic[*_Arguments, _Result]):
    """A pure function at the top level of a module, whose arguments and result can be stored.

    Outside a stage, and inside another item, calling it is a plain call.
    """

    __name__: str

    def __init__(self, function: Callable[..., Any], noun: str, is_batched: bool, is_needed_late: bool) -> None:
        functools.update_wrapper(cast(Any, self), function)
        self.function = function
        self.noun = noun
        self.is_needed_late = is_needed_late
        self.is_batched = is_batched  # the function takes a list of items, and gives a list of results

    def __call__(self, *arguments: *_Arguments) -> _Result:
        return self.map([arguments])[0]

    def map(self, items: Iterable[tuple[*_Arguments]]) -> list[_Result]:
        """The result for each tuple of arguments. Those that are not cached are shared out among the workers."""
        if source := _source.get():
            return source.results(self, list(items))
        return self.make(list(items))

    def make(self, items: Sequence[tuple[*_Arguments]]) -> list[_Result]:
        """The same, with no cache."""
        if self.is_batched:
            return list(self.function(items)) if items else []
        return [self.function(*arguments) for arguments in items]

    def __reduce__(self) -> str:
        return self.__name__


class ItemSource(Protocol):
    def results(self, function: Any, items: Sequence[tuple[Any, ...]]) -> list[Any]: ...


_source: ContextVar[ItemSource | None] = ContextVar("items", default=None)


def cached_items(
    noun: str, is_needed_late: bool = False
) -> Callable[[Callable[[*_Arguments], _Result]], ItemFunction[*_Arguments, _Result]]:
    """Make each call of a function an item. `noun` is what reports call them, such as "exchange phases".

    Those that are needed only late in a build get a worker at once, rather than hold up the stages that come first.
    """
    return lambda function: ItemFunction(function, noun, is_batched=False, is_needed_late=is_needed_late)


def cached_batches(
    noun: str,
) -> Callable[[Callable[[Sequence[tuple[*_Arguments]]], list[_Result]]], ItemFunction[*_Arguments, _Result]]:
    """The same for a function that makes a list of items at once, as arrays. None may depend on the others."""
    return lambda function: ItemFunction(function, noun, is_batched=True, is_needed_late=False)


@contextmanager
def items_from(source: ItemSource | None) -> Iterator[None]:
    token = _source.set(source)
    try:
        yield
    finally:
        _source.reset(token)
