"""Options that are set from outside a pipeline file, and the record of which were read."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ipuflow.base.callers import user_line
from ipuflow.base.errors import Error
from ipuflow.base.redaction import HIDDEN, is_secret_name, remember_secrets

_Value = TypeVar("_Value")
_TRUTHS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


class OptionError(Error):
    """An option's setting is wrong."""


@dataclass
class Scope:
    settings: Mapping[str, str]
    in_stage: bool = False
    read: dict[str, None] = field(default_factory=dict)  # in order

    def __post_init__(self) -> None:
        remember_secrets(self.settings)

    def note_read(self, name: str) -> None:
        self.read[name] = None


_scope: ContextVar[Scope | None] = ContextVar("options", default=None)


def current_scope() -> Scope:
    return _scope.get() or Scope({})


@contextmanager
def entering(scope: Scope) -> Iterator[Scope]:
    token = _scope.set(scope)
    try:
        yield scope
    finally:
        _scope.reset(token)


def option(name: str, default: _Value) -> _Value:
    """The value of `--set name=value`, with the type of `default`, or else `default`.

    A default is a bool, int, float, str or None, or a tuple or list of one of these, which is set as `1,2,3`.
    """
    scope = current_scope()
    scope.note_read(name)
    if name not in scope.settings:
        return default
    try:
        value: _Value = _parse(scope.settings[name], default)
    except (KeyError, ValueError):
        shown = HIDDEN if is_secret_name(name) else scope.settings[name]
        raise OptionError(
            f"{user_line()}: --set {name}={shown} must be of type {type(default).__name__}, "
            f"like the option's default, {default!r}"
        ) from None
    return value


def _parse(text: str, like: Any) -> Any:
    if isinstance(like, bool):
        return _TRUTHS[text.strip().lower()]
    if isinstance(like, tuple | list):
        items = text.strip().strip("()[]").split(",")
        return type(like)(_parse(item.strip(), like[0] if like else "") for item in items if item.strip())
    if not isinstance(like, int | float | str | None):
        raise ValueError
    if type(like) is int and text.strip().lower().startswith("0x"):
        return int(text, 16)
    return text if like is None else type(like)(text)
