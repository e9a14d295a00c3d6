"""A model's weights, as the transformers library saves them. Only the tensor that is asked for is in memory."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any

import ml_dtypes  # noqa: F401  (it gives NumPy bfloat16)
import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.base.errors import Error
from ipuflow.ir.types import Shape
from ipuflow.llm.config import EMBEDDING, HEAD, Config
from ipuflow.llm.hub import model_file
from ipuflow.llm.settings import Settings

_FLOATS = ("BF16", "F16", "F32", "F64")  # as safetensors names them


class WeightFiles(Mapping[str, AnyArray]):
    """The weights by name, in the dtype of their file. They have a head only if it is not the embedding.

    Making one downloads the files, and checks every weight's shape against the config.
    """

    def __init__(self, model: str, config: Config) -> None:
        self._model = model
        self._places: dict[str, tuple[Path, str]] = {}  # by weight: its file, and its name there
        for path in _weight_files(model):
            with _opened(path) as file:
                self._places |= {name: (path, name) for name in file.keys()}  # noqa: SIM118
        shapes = config.shapes()
        if config.is_tied and HEAD in self._places:
            # transformers ties the two only where the file has one of them, or has the same values twice.
            table = shapes[EMBEDDING]
            self._places.setdefault(EMBEDDING, self._places[HEAD])
            self._check(HEAD, table)
            self._check(EMBEDDING, table)
            if not np.array_equal(self[HEAD], self[EMBEDDING]):
                shapes[HEAD] = table
        for name, shape in shapes.items():
            self._check(name, shape)
        self._places = {name: self._places[name] for name in shapes}

    def _check(self, name: str, shape: Shape) -> None:
        found = "missing"
        if name in self._places:
            path, stored_name = self._places[name]
            with _opened(path) as file:
                tensor = file.get_slice(stored_name)
                if tensor.get_dtype() in _FLOATS and tuple(tensor.get_shape()) == shape:
                    return
                found = f"{tensor.get_dtype()} of shape {tuple(tensor.get_shape())}"
        raise Error(
            f'{self._model}: by config.json, "{name}" is floats of shape {shape}, but it is {found}; '
            "use the config and the unquantised weights of one model"
        )

    def digests(self) -> list[tuple[str, str]]:
        """For each weight, the SHA-256 of its file and its name there. Those say what its values are."""
        by_file = {}
        for path in {path for path, _ in self._places.values()}:
            try:
                with path.open("rb") as file:
                    by_file[path] = hashlib.file_digest(file, "sha256").hexdigest()
            except OSError as error:
                raise Error(f"{path} cannot be read ({error.strerror}); fetch it again") from None
        return [(by_file[path], stored_name) for path, stored_name in self._places.values()]

    def __getitem__(self, name: str) -> AnyArray:
        path, stored_name = self._places[name]
        with _opened(path) as file:  # anew, since the pages that have been read stay in memory until it is closed
            return np.asarray(file.get_tensor(stored_name))

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


def _weight_files(model: str) -> list[Path]:
    path = model_file(model, "model.safetensors", "model.safetensors.index.json")
    if path.suffix != ".json":
        return [path]
    names = {PurePath(str(name)).name for name in Settings(path).part("weight_map").values.values()}
    return [model_file(model, name) for name in sorted(names)]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import safetensors

    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except (safetensors.SafetensorError, OSError) as error:
        raise Error(f"{path} cannot be read as safetensors ({error}); fetch it again") from None
