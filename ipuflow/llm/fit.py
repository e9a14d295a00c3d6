"""Whether a model fits, judged from its config alone, and which options would make it fit."""

from collections.abc import Iterator
from typing import NamedTuple

from ipuflow.base.arrays import round_up
from ipuflow.base.text import counted
from ipuflow.compiler.memory import runtime
from ipuflow.compiler.memory.out_of_memory import DoesNotFitError
from ipuflow.llm.config import Config
from ipuflow.llm.parameters import layer_weights, outer_weights
from ipuflow.target import chip
from ipuflow.target.layout import LINE

_SAFE_SHARE = 0.84  # of memory. The rest is for code, for work, and for shares that are uneven
_LEAST_WORK = 100_000  # bytes more, which matter only on a few tiles
_CACHE_WEIGHT = 2  # a byte of the KV cache counts as so many, since attention's work grows with it
_SMALLER_FORMATS = ("int8", "int4")


class ModelMemory(NamedTuple):
    """A model, with the options that decide how much memory it needs and has."""

    config: Config
    weights: str
    context: int
    tiles: int
    cards: int = 1

    @property
    def weight_bytes(self) -> int:
        layer = sum(weight.nbytes for weight in layer_weights(self.config, self.weights, 0).values())
        outer = sum(weight.nbytes for weight in outer_weights(self.config, self.weights).values())
        return self.config.layers * layer + outer

    @property
    def cache_bytes(self) -> int:
        config = self.config
        halves = config.layers * config.key_heads * round_up(self.context, LINE) * round_up(config.head_width, LINE)
        return 2 * 2 * halves  # keys and values, of two bytes

    @property
    def available(self) -> int:
        return self.cards * self.tiles * len(runtime.DATA)

    @property
    def may_fit(self) -> bool:
        """Only a build can tell for certain."""
        return self.weight_bytes + self.cache_bytes <= self.available

    @property
    def fits_with_room(self) -> bool:
        return self.weight_bytes + _CACHE_WEIGHT * self.cache_bytes + _LEAST_WORK <= _SAFE_SHARE * self.available

    def refusal(self, model: str, option_format: str, cards: int | None) -> DoesNotFitError:
        """`option_format` spells an option's `name` and `value` as users give them. So many `cards` would do."""
        fixes = [
            " with ".join(option_format.format(name=name, value=value) for name, value in changes.items())
            for changes in ([{"cards": cards}] if cards else []) + self._fixes()
        ]
        crowding = ", which leaves too little to work in" if self.may_fit else ""
        place = counted(self.tiles, "tile")
        if self.cards > 1:
            place = f"{self.cards} cards of {place}"
        error = DoesNotFitError(
            f"{model} does not fit: its weights take {self.weight_bytes / 1e6:,.1f} MB in {self.weights} and a context "
            f"of {self.context:,} takes {self.cache_bytes / 1e6:,.1f} MB, of the {self.available / 1e6:,.1f} MB on "
            f"{place}{crowding}; use {', or '.join(fixes) or 'a smaller model'}"
        )
        error.cards = cards
        return error

    def _fixes(self) -> list[dict[str, object]]:
        """The least change of each single option that is enough; or failing those, of several."""
        tiles = [self._replace(tiles=count) for count in self._more_tiles()]
        formats = list(self._smaller_formats())
        found = [_first_with_room(tried) for tried in (tiles, formats, list(self._shorter_contexts()))]
        if not any(found):
            whole_chip = self._replace(tiles=chip.TILES)
            formats = list(whole_chip._smaller_formats())
            shorter = [other for base in (whole_chip, *formats) for other in base._shorter_contexts()]
            found = [_first_with_room(formats + shorter)]
        return [
            {name: value for name, value in other._asdict().items() if value != getattr(self, name)}
            for other in found
            if other
        ]

    def _more_tiles(self) -> list[int]:
        return sorted({min(chip.TILES, self.tiles << power) for power in range(1, 12)} - {self.tiles})

    def _smaller_formats(self) -> Iterator["ModelMemory"]:
        others = (self._replace(weights=name) for name in _SMALLER_FORMATS)
        return (other for other in others if other.weight_bytes < self.weight_bytes)

    def _shorter_contexts(self) -> Iterator["ModelMemory"]:
        """Powers of two, the longest first."""
        powers = range(LINE.bit_length() - 1, (self.context - 1).bit_length())
        return (self._replace(context=1 << power) for power in reversed(powers))


def _first_with_room(footprints: list[ModelMemory]) -> ModelMemory | None:
    return next((footprint for footprint in footprints if footprint.fits_with_room), None)
