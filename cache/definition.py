"""What a stage is, apart from any call of it, and how artifacts are taken out of its arguments."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from ipuflow.cache.keys import origins
from ipuflow.cache.keys.fingerprint import fingerprint
from ipuflow.cache.keys.versions import version_of
from ipuflow.cache.values import MAX_DEPTH, text_digest


class StageDefinition:
    """A function, with the name and signature that it has as a stage.

    With `counts`, a noun, reports say how many such items it made, and not how often it ran. A result of type
    `rejection` stands for the result of every stage that depends on it.
    """

    __name__: str

    def __init__(self, function: Callable[..., Any], counts: str | None = None, rejection: type | None = None) -> None:
        functools.update_wrapper(cast(Any, self), function)
        self._function = function
        self._counts = counts
        self._rejection = rejection
        self._signature = inspect.signature(function)
        self._is_ours = origins.owner_of(getattr(function, "__globals__", {}).get("__name__")) == "ipuflow"

    def _fingerprinted(self) -> Any:
        return self._function

    def _code_digest(self) -> str:
        """It includes the code that calls stages and makes their keys, so an entry keyed by older rules is no hit."""
        code = fingerprint(self._fingerprinted(), f"stage {self.__name__}")
        return text_digest(code.digest, version_of("ipuflow.cache.task"))


@dataclass(frozen=True)
class Hole:
    """Where an artifact stood in an argument."""

    index: int


def substitute(value: Any, kind: type, replace: Callable[[Any], Any], depth: int = 0) -> Any:
    """Replace each instance of `kind` that is the value, or lies in its tuples, lists and dicts."""
    if isinstance(value, kind):
        return replace(value)
    if type(value) in (tuple, list, dict) and depth < MAX_DEPTH:
        before = list(value.values() if type(value) is dict else value)
        after = [substitute(member, kind, replace, depth + 1) for member in before]
        if any(new is not old for new, old in zip(after, before, strict=True)):
            return dict(zip(value, after, strict=True)) if type(value) is dict else type(value)(after)
    return value
