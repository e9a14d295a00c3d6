"""The arrays that a pipeline is given, checked, as artifacts."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.cache.artifacts import Artifact, array_artifact
from ipuflow.session.narrowing import narrowed
from ipuflow.stages.build.builds import Declared
from ipuflow.target.dtypes import DataError, check_names, checked_array

Arrays: TypeAlias = Mapping[str, AnyArray | Artifact]


def checked_artifacts(
    source: str, kind: str, given: Arrays, declared: Declared, accepted: Mapping[str, str | None]
) -> dict[str, Artifact]:
    """`source` is the line for errors. `accepted` has another dtype in which an array may be given."""

    def artifact(name: str) -> Artifact:
        value = given[name]
        if isinstance(value, Artifact):
            return value._as_array()
        what = f'{kind} "{name}"'
        shape, dtype = declared[name]
        narrow = narrowed(what, value, accepted.get(name), dtype)
        return array_artifact(name, np.array(checked_array(what, narrow, shape, dtype)))

    try:
        if not isinstance(given, Mapping):
            raise DataError(f'{kind}s must be a dict, such as {{"x": array}}')
        check_names(kind, given, declared)
        return {name: artifact(name) for name in declared}
    except DataError as error:
        raise DataError(f"{source}: {error}") from None
