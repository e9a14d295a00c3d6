"""`LanguageModel`: from a model's name to a pipeline, and from a prompt to new tokens."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ipuflow.base.arguments import ArgumentError, whole_number
from ipuflow.base.arrays import AnyArray
from ipuflow.cache.artifacts import Given
from ipuflow.cache.executor import Location, using
from ipuflow.compiler.memory.out_of_memory import DoesNotFitError
from ipuflow.formats.cards.wiring import MOST_CARDS
from ipuflow.llm.checkpoint import WeightFiles
from ipuflow.llm.config import HEAD, Config, read_config, read_end_tokens
from ipuflow.llm.decoder import DecoderOptions, decoder_graph
from ipuflow.llm.fit import ModelMemory
from ipuflow.llm.parameters import FORMATS, Weight, packed_values
from ipuflow.llm.sampling import Sampling
from ipuflow.llm.text import Tokenizer
from ipuflow.session import devices
from ipuflow.stages.pipeline import Pipeline
from ipuflow.stages.resources import Resources
from ipuflow.target import chip

if TYPE_CHECKING:
    from ipuflow.session import BaseSession

_LONGEST_CONTEXT = 1 << 24  # FP32 counts positions exactly up to here
_WORTH_A_BLOCK = 5  # the fewest tokens for which a block is quicker than a call for each
_MOST_LAYERS_CUT = 1000  # to advise a number of cards. More would take long
_GREEDY = Sampling()


class LanguageModel:
    """A Llama, Qwen2 or Qwen3 model, from a Hugging Face name or a folder. Making one reads only its configs.

    `weights` is "float16", "float8", "int8" or "int4". `context` is the most tokens that a prompt and its continuation
    may have together. A prompt is read `block` tokens at a time, and with `prompt_logits` those calls give logits too,
    which `log_probabilities` needs. Errors spell the options that they advise with `option_format`.
    With `cards`, the layers are shared among so many cards, of `tiles` tiles each.

    `tokenizer` has `encode(text, chat=False)`, `decode(tokens)` and `stream(tokens)`, which yields pieces of text.
    `end_tokens` are those after which `generate` stops, by generation_config.json.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        weights: str = "float16",
        context: int = 512,
        tiles: int = chip.TILES,
        *,
        cards: int = 1,
        block: int = 16,
        prompt_logits: bool = False,
        option_format: str = "{name}={value!r}",
    ) -> None:
        if not isinstance(model, str | os.PathLike):
            raise ArgumentError(f"a model is a Hugging Face name or a folder, not {model!r:.40}")
        if weights not in FORMATS:
            raise ArgumentError(f"the weights must be {' or '.join(FORMATS)}, not {weights!r:.40}")
        self.name = os.fspath(model)
        self.context = whole_number("the context", context, range(1, _LONGEST_CONTEXT + 1))
        self.tiles = whole_number("tiles", tiles, range(1, chip.TILES + 1))
        self.cards = whole_number("cards", cards, range(1, MOST_CARDS + 1))
        self._block = min(whole_number("block", block, least=1), self.context)
        self._options = DecoderOptions(weights, self.context, self._block, prompt_logits)
        self._option_format = option_format
        self.config = read_config(self.name)
        self.end_tokens = read_end_tokens(self.name)
        if not self._footprint(self.config).may_fit:
            raise self._refusal(self.config)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The model's tokenizer.json, with its chat template."""
        return Tokenizer(self.name)

    def load(self, cache: Location | None = None, **resources: Any) -> "BaseSession":
        """Build the model, and only if it fits, download its weights and return a session.

        The keywords, such as `scheduler` and `device`, are those of `Pipeline.load`.
        """
        where = Resources.of("load", cache, resources)
        with devices.using(where.target()), using(where.executor()):
            try:
                self._build()
                return self.pipeline().load()
            except DoesNotFitError:
                raise self._refusal(self.config) from None

    def _build(self) -> None:
        """The weights' values are no part of a program, so the pipeline that has them finds this build in the cache."""
        try:
            self._pipeline(self.config, _Placeholder).package.compute()
        except DoesNotFitError:
            if self._block == 1 or self._options.prompt_logits:
                raise
            # Without blocks there is half the code. A prompt is then read a token at a time.
            self._block = 1
            self._options = self._options._replace(block=1)
            self._build()

    def pipeline(self, **keywords: Any) -> Pipeline:
        """Download and convert the weights, and give the model as a `Pipeline` with these keywords."""
        checkpoint = WeightFiles(self.name, self.config)
        config = replace(self.config, is_tied=HEAD not in checkpoint)
        packed = packed_values(checkpoint, config, self._options.weights)

        def value_of(weight: Weight) -> AnyArray:
            return packed.pop(weight) if weight.packing else weight.read(checkpoint)

        return self._pipeline(config, value_of, **keywords)

    def _pipeline(self, config: Config, value_of: Callable[[Weight], Any], **keywords: Any) -> Pipeline:
        return Pipeline(decoder_graph(config, self._options, value_of), tiles=self.tiles, cards=self.cards, **keywords)

    def _footprint(self, config: Config) -> ModelMemory:
        return ModelMemory(config, self._options.weights, self.context, self.tiles, self.cards)

    def _refusal(self, config: Config) -> DoesNotFitError:
        from ipuflow.passes.cards.partition import cards_needed

        footprint = self._footprint(config)
        cards = None
        if footprint._replace(cards=MOST_CARDS).may_fit and config.layers <= _MOST_LAYERS_CUT:
            cards = cards_needed(
                decoder_graph(config, self._options, _Placeholder).traced(), self.tiles, self.cards + 1
            )
        return footprint.refusal(self.name, self._option_format, cards)

    def check_request(self, prompt: Sequence[int], count: int) -> None:
        """Raise the error that `generate` would for this prompt and count, before anything is built."""
        whole_number("the number of new tokens", count, least=1)
        self._check_tokens(prompt, count)

    def _check_tokens(self, prompt: Sequence[int], count: int) -> None:
        if isinstance(prompt, str):
            raise ArgumentError("the prompt must be tokens; make them with model.tokenizer.encode(text)")
        if not len(prompt):
            raise ArgumentError("the prompt has no tokens; give some text")
        for token in prompt:
            if whole_number("a token", token, least=0) >= self.config.words:
                raise ArgumentError(
                    f"the prompt has token {token}, and the model has {self.config.words}; use its own tokenizer.json"
                )
        if (needed := len(prompt) + count) > self.context:
            option = self._option_format.format(name="context", value=needed)
            raise ArgumentError(
                f"the prompt's {len(prompt):,} tokens and {count:,} new ones do not fit in a context of "
                f"{self.context:,}; ask for fewer, or use {option}"
            )

    def generate(
        self,
        session: "BaseSession",
        prompt: Sequence[int],
        count: int,
        sampling: Sampling = _GREEDY,
        stops: bool = True,
    ) -> Iterator[int]:
        """Yield up to `count` tokens that continue the tokens `prompt`. If it `stops`, an end token is the last.

        `session` is this model's. Its `cycles` are those of the token that was yielded last.
        """
        self.check_request(prompt, count)
        random = np.random.default_rng(sampling.seed)
        *earlier, token = map(int, prompt)
        self._remember(session, earlier)
        for position in range(len(earlier), len(earlier) + count):
            outputs = _step(session, token, position)
            if sampling.temperature:
                token = int(random.choice(self.config.words, p=sampling.probabilities(outputs["logits"][0])))
            else:
                token = int(outputs["next"].item())
            yield token
            if stops and token in self.end_tokens:
                return

    def log_probabilities(self, session: "BaseSession", tokens: Sequence[int]) -> AnyArray:
        """Row i has the log of the probability of every token that could follow `tokens[: i + 1]`."""
        from scipy.special import log_softmax

        if not self._options.prompt_logits:
            raise ArgumentError("this model gives no logits for a prompt; make it with prompt_logits=True")
        self._check_tokens(tokens, 0)
        logits = np.empty((len(tokens), self.config.words), np.float32)
        for first in range(0, len(tokens), self._block):
            start, outputs = self._read_block(session, tokens, first)
            logits[start : start + self._block] = outputs["block_logits"][: len(tokens) - start]
        return np.asarray(log_softmax(logits, axis=1))

    def _remember(self, session: "BaseSession", tokens: Sequence[int]) -> None:
        """Fill the KV cache."""
        for first in range(0, len(tokens), self._block):
            if min(self._block, len(tokens) - first) >= _WORTH_A_BLOCK:
                self._read_block(session, tokens, first)
            else:
                for position in range(first, min(first + self._block, len(tokens))):
                    _step(session, tokens[position], position)

    def _read_block(self, session: "BaseSession", tokens: Sequence[int], first: int) -> tuple[int, dict[str, AnyArray]]:
        """Where the block starts, and its outputs. Its padding is masked until a real token overwrites it."""
        start = min(first, self.context - self._block)
        block = np.resize(np.array(tokens[start : start + self._block], np.int32), self._block)
        return start, session.run({"block": block, "start": np.array(start, np.int32)}, entry="prefill")


def _step(session: "BaseSession", token: int, position: int) -> dict[str, AnyArray]:
    return session.run({"token": np.array([token], np.int32), "position": np.array(position, np.int32)})


class _Placeholder(Given):
    """A parameter that has a shape and a dtype, but no value yet."""

    def __init__(self, weight: Weight) -> None:
        super().__init__(None, "a placeholder")
        self._type = weight.type

    def _array_type(self) -> tuple[tuple[int, ...], str]:
        return self._type.shape, self._type.dtype
