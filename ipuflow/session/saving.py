"""What a session offers a training run: the present parameters, and saving and restoring all that has changed."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from ipuflow.base.arguments import path_of
from ipuflow.base.arrays import AnyArray
from ipuflow.target.dtypes import DataError

if TYPE_CHECKING:
    from ipuflow.session.saved_runs import CardState, StateTypes

# For each name that the user knows: the state that may hold it now, and its first value, as an array or an artifact.
Listing: TypeAlias = Mapping[str, tuple[str, Any]]


class SavableCard(Protocol):
    def _restorable_types(self) -> "StateTypes": ...

    def _card_state(self) -> "CardState": ...

    def _restore_card(self, saved: "CardState") -> None: ...


class Saving(ABC):
    _listing: Listing

    @abstractmethod
    def _cards(self) -> Sequence[SavableCard]:
        """The session of each card, with the first replica's first."""

    @abstractmethod
    def _first_replicas_states(self) -> dict[str, AnyArray]: ...

    def parameters(self) -> dict[str, AnyArray]:
        """The present value of each parameter, and of each state that was given a first value, by name.

        A parameter that is trained in float16 gives its float32 master. For a graph from `from_torch` the names are
        those of the module's `state_dict`, so the result can be given to `load_state_dict`, as tensors. Any that
        you have added to that graph are there too.
        With replicas, these are the first one's.
        """
        states = self._first_replicas_states()
        present = {}
        for name, (state, first) in self._listing.items():
            value: Any = states.get(state, first)
            present[name] = np.array(value.compute() if hasattr(value, "compute") else value)
        return present

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a training run to one file: the trained parameters, the optimiser, all other states, and where the
        random numbers have got to. The session goes on as if nothing had happened."""
        from ipuflow.session.saved_runs import write_run

        file = path_of("the file to save to", path)
        self._types_by_card("save")
        write_run(file, [card._card_state() for card in self._cards()])

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Go on from a run that `save` has written, which must be of the same model and optimiser.

        With the same pipeline, the calls that follow give the same bytes as they did after `save`. If the file does
        not fit, the session is left as it was.
        """
        from ipuflow.session.saved_runs import read_run

        saved = read_run(path_of("the file to restore", path), self._types_by_card("restore"))
        for card, state in zip(self._cards(), saved, strict=True):
            card._restore_card(state)

    def _types_by_card(self, verb: str) -> list["StateTypes"]:
        types = [card._restorable_types() for card in self._cards()]
        if not any(types):
            raise DataError(f"this program trains nothing, so there is no run to {verb}; call an optimiser's minimize")
        return types
