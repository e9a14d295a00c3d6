"""The user's arrays, and the part of them that each card has."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.formats import FormatError
from ipuflow.formats.cards.wiring import Wiring
from ipuflow.formats.package import INITIALIZE
from ipuflow.session.signatures import Declared, Signature, checked_as_declared
from ipuflow.target.dtypes import DataError


class Tensors:
    """`signatures` are those of each card of one replica."""

    def __init__(self, wiring: Wiring, signatures: Sequence[Mapping[str, Signature]]) -> None:
        self._wiring = wiring
        self._signatures = signatures
        self._row_ranges = {rows.name: rows for rows in wiring.row_ranges}
        self._crossing = {crossing.name for crossing in wiring.crossings}
        self.axis = () if wiring.replicas is None else (wiring.replicas,)  # of inputs and outputs

    def declared(self, entry: str) -> Declared:
        """The user's inputs of an entry point, or for `initialize` the parameters."""
        declared: Declared = {}
        for card in self._signatures:
            if entry not in card:
                raise FormatError(f'one of its cards has no entry point "{entry}"')
            for name, (shape, dtype) in card[entry].declared.items():
                if entry != INITIALIZE:
                    declared[name] = (*self.axis, *shape), dtype
                elif rows := self._row_ranges.get(name):
                    if shape[:1] != (len(range(rows.length)[rows.start : rows.stop]),):
                        raise FormatError(f'its wiring and its package disagree about the rows of "{name}"')
                    declared[rows.whole] = (rows.length, *shape[1:]), dtype
                else:
                    declared[name] = shape, dtype
        ours = {*self._crossing, self._wiring.replica_index}
        return {name: declared[name] for name in declared if name not in ours}

    def checked(self, entry: str, given: Mapping[str, object]) -> dict[str, AnyArray]:
        declared = self.declared(entry)
        accepted = {name: dtype for card in self._signatures for name, dtype in card[entry].accepted.items()}
        return checked_as_declared(self._signatures[0][entry].kind, given, declared, accepted)

    def parameters_of(self, card: int, replica: int, parameters: Mapping[str, AnyArray]) -> dict[str, AnyArray]:
        def part(name: str) -> AnyArray:
            if rows := self._row_ranges.get(name):
                return parameters[rows.whole][rows.start : rows.stop]
            return np.array(replica, np.int32) if name == self._wiring.replica_index else parameters[name]

        return {name: part(name) for name in self._signatures[card][INITIALIZE].declared}

    def of_replica(self, replica: int, arrays: Mapping[str, AnyArray]) -> Mapping[str, AnyArray]:
        return {name: array[replica, ...] for name, array in arrays.items()} if self.axis else arrays

    def joined(self, by_card: Iterable[Mapping[str, AnyArray]]) -> dict[str, AnyArray]:
        """What the cards of one replica have, with the rows of each parameter or state put together again."""
        arrays: dict[str, AnyArray] = {}
        for name, array in (item for card in by_card for item in card.items()):
            if rows := self._row_ranges.get(name):
                if rows.whole not in arrays:
                    arrays[rows.whole] = np.zeros((rows.length, *array.shape[1:]), array.dtype)
                arrays[rows.whole][rows.start : rows.stop] = array
            elif name != self._wiring.replica_index:
                arrays[name] = array
        return arrays

    def stacked(self, by_card: Sequence[Mapping[str, AnyArray]]) -> dict[str, AnyArray]:
        """What all the cards have, with a first axis for the replicas if there are any."""
        cards = self._wiring.cards
        replicas = [self.joined(by_card[first : first + cards]) for first in range(0, len(by_card), cards)]
        if not self.axis:
            return replicas[0]
        names = dict.fromkeys(name for arrays in replicas for name in arrays)
        return {name: _stack(name, [arrays.get(name) for arrays in replicas]) for name in names}


def _stack(name: str, arrays: Sequence[AnyArray | None]) -> AnyArray:
    present = [array for array in arrays if array is not None]
    if len(present) < len(arrays) or len({array.shape for array in present}) > 1:
        raise DataError(
            f'the replicas have sent different numbers of items on stream "{name}", which cannot be stacked; '
            "give it a function for each replica"
        )
    return np.stack(present)
