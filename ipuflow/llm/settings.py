"""A model's JSON files, with a check of each value that is taken from them."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ipuflow.base.errors import Error
from ipuflow.llm.hub import read_json


class Settings:
    """A JSON object. A null counts as a missing value, and an error names the file and the field."""

    def __init__(self, path: Path, values: dict[str, Any] | None = None) -> None:
        self.path = path
        self.written = read_json(path) if values is None else values
        self.values = {name: value for name, value in self.written.items() if value is not None}

    def checked(self, name: str, default: Any, is_right: Callable[[Any], object], wanted: str) -> Any:
        value = self.values.get(name, default)
        if value is None or not is_right(value):
            given = "but it is missing" if value is None else f"not {json.dumps(value):.40}"
            raise Error(f'{self.path}: "{name}" must be {wanted}, {given}; correct it, or use another model')
        return value

    def size(self, name: str, default: Any = None, most: int = 1 << 24) -> int:
        wanted = f"a whole number from 1 to {most:,}"
        return int(self.checked(name, default, lambda value: type(value) is int and 1 <= value <= most, wanted))

    def positive(self, name: str, default: Any = None) -> float:
        def is_right(value: Any) -> bool:
            return type(value) in (int, float) and 1e-30 <= value <= 1e30

        return float(self.checked(name, default, is_right, "a number from 1e-30 to 1e30"))

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.checked(name, default, lambda value: type(value) is bool, "true or false"))

    def choice(self, name: str, default: Any, *choices: Any) -> Any:
        return self.checked(name, default, lambda value: value in choices, " or ".join(map(json.dumps, choices)))

    def part(self, name: str) -> "Settings":
        return Settings(self.path, self.checked(name, {}, lambda value: isinstance(value, dict), "an object"))
