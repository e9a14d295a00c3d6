"""`ipuflow generate`."""

from pathlib import Path

import click

from ipuflow.cli.arguments import chosen_device
from ipuflow.cli.commands import options

group = click.Group()


@group.command(
    "generate",
    help="Continue a prompt with a language model.\n\n"
    "MODEL is the Hugging Face name, or the folder, of a Llama, Qwen2 or Qwen3 model.",
)
@click.argument("model")
@click.argument("prompt")
@click.option("--chat", is_flag=True, help="Take the prompt as a user's message, in the model's chat template.")
@click.option("--tokens", type=int, metavar="N", help="The most to add [default: 64, or as many as the context holds].")
@click.option("--temperature", type=float, default=0.0, metavar="T", help="Draw tokens [default: take the likeliest].")
@click.option("--top-k", type=int, metavar="K", help="Draw only from the K likeliest.")
@click.option("--top-p", type=float, default=1.0, metavar="P", help="Draw only from those that make up P together.")
@click.option("--seed", type=int, metavar="S", help="Of the draws [default: a fresh one].")
@click.option("--weights", default="float16", metavar="FORMAT", help="float16 (the default), float8, int8 or int4.")
@click.option("--context", default=512, show_default=True, metavar="N", help="The most tokens, prompt included.")
@click.option("--tiles", default=1472, show_default=True, metavar="N", help="How many of the chip's tiles to use.")
@click.option("--cards", default=1, show_default=True, metavar="N", help="How many cards to share the layers among.")
@options.cache
@options.team_cache
@options.scheduler
@options.verify_hits
@options.device
@options.sdk
@options.bootloader
@options.config
@options.timeout
@options.as_json
def generate(
    model: str,
    prompt: str,
    chat: bool,
    tokens: int | None,
    temperature: float,
    top_k: int | None,
    top_p: float,
    seed: int | None,
    weights: str,
    context: int,
    tiles: int,
    cards: int,
    cache: str | None,
    team_cache: str | None,
    scheduler: str | None,
    verify_hits: bool,
    device: str,
    sdk: Path | None,
    bootloader: Path | None,
    config: Path | None,
    timeout: float | None,
    as_json: bool,
) -> None:
    from ipuflow.cache.executor import Executor
    from ipuflow.cli.generation import print_continuation
    from ipuflow.llm.model import LanguageModel
    from ipuflow.llm.sampling import Sampling
    from ipuflow.session import devices

    sampling = Sampling(temperature, top_k, top_p, seed)
    with devices.using(chosen_device(device, sdk, bootloader, config, timeout)):
        executor = Executor(cache, team_cache, scheduler, verify_hits=verify_hits)
        language_model = LanguageModel(model, weights, context, tiles, cards=cards, option_format="--{name} {value}")
        print_continuation(language_model, prompt, chat, tokens, sampling, executor, as_json)
