"""`ipuflow generate`: loading a language model, and printing its text as it comes."""

import json
import statistics
import sys
from collections.abc import Iterator

from ipuflow.base.text import counted
from ipuflow.cache.executor import Executor, using
from ipuflow.cli.display import show
from ipuflow.cli.progress import showing_progress
from ipuflow.llm.model import LanguageModel
from ipuflow.llm.sampling import Sampling
from ipuflow.target import chip

_USUAL_COUNT = 64  # of new tokens


def print_continuation(
    model: LanguageModel,
    text: str,
    chat: bool,
    count: int | None,
    sampling: Sampling,
    executor: Executor,
    as_json: bool,
) -> None:
    prompt = model.tokenizer.encode(text, chat)
    if count is None:
        count = max(1, min(_USUAL_COUNT, model.context - len(prompt)))
    model.check_request(prompt, count)
    if not sampling.temperature and (sampling.top_k or sampling.top_p < 1):
        show("warning: without a --temperature the likeliest token is taken, whatever --top-k and --top-p", sys.stderr)
    with using(executor), showing_progress(executor):
        session = model.load()

    tokens: list[int] = []
    cycles: list[int] = []

    def new_tokens() -> Iterator[int]:
        for token in model.generate(session, prompt, count, sampling):
            tokens.append(token)
            cycles.append(session.cycles or 0)
            yield token

    with session:
        for piece in model.tokenizer.stream(new_tokens()):
            if not as_json:
                show(piece, end="")
                sys.stdout.flush()
    if as_json:
        text = model.tokenizer.decode(tokens)
        print(json.dumps({"tokens": tokens, "text": text, "cycles": cycles, "simulated": session.simulated}))
    else:
        print(flush=True)
        mean = statistics.fmean(cycles)
        origin = "simulated" if session.simulated else "measured"
        summary = f"{counted(len(tokens), 'token')}, at {mean:,.0f} {origin} cycles"
        show(f"{summary} ({1e6 * mean / chip.CLOCK_HZ:,.1f} us) a token", sys.stderr)
