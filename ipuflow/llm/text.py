"""From text to a model's tokens, and back."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from ipuflow.base.errors import Error
from ipuflow.llm.hub import load_tokenizer, optional_file, read_json


class Tokenizer:
    """A model's tokenizer.json and chat template."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._tokenizer = load_tokenizer(model)

    def encode(self, text: str, chat: bool = False) -> list[int]:
        """The tokens of a text. With `chat`, it is a user's message, and they lead up to the model's answer."""
        try:
            text.encode()
        except UnicodeError:
            raise Error("the prompt is not valid Unicode; give it as UTF-8") from None
        if chat:  # the template writes the special tokens itself
            text = chat_text(self._model, [{"role": "user", "content": text}])
        try:
            return list(self._tokenizer.encode(text, add_special_tokens=not chat).ids)
        except Exception as error:  # it raises no narrower kind
            raise Error(f"the tokenizer of {self._model} cannot read the prompt ({error}); reword it") from None

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of some tokens, without the special ones."""
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=True))

    def stream(self, tokens: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        """The text of `tokens` in pieces, each as soon as it is known. It continues the text of `after`."""
        seen = list(after)
        text = self.decode(seen)
        shown = len(text)
        for token in tokens:
            seen.append(token)
            text = self.decode(seen)
            if not text.endswith("\N{REPLACEMENT CHARACTER}"):  # a character can take several tokens
                yield text[shown:]
                shown = len(text)
        yield text[shown:]


def chat_text(model: str, messages: Sequence[Mapping[str, str]]) -> str:
    """What transformers' `apply_chat_template` gives. The template is the model's, so it runs in Jinja's sandbox."""
    try:
        from jinja2.sandbox import ImmutableSandboxedEnvironment
    except ImportError:
        raise Error('a chat template needs jinja2; in the checkout, run: pip install ".[models]"') from None

    settings = _optional_json(model, "tokenizer_config.json")
    special_tokens = {
        name: token.get("content") if isinstance(token, dict) else token
        for name, token in (_optional_json(model, "special_tokens_map.json") | settings).items()
        if name.endswith("_token") and isinstance(token, str | dict)
    }
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=datetime.now().strftime)
    source = _template(model, settings)
    try:
        template = environment.from_string(source)
        return template.render(
            messages=messages, add_generation_prompt=True, tools=None, documents=None, **special_tokens
        )
    except Exception as error:  # a template can raise any
        raise Error(f"the chat template of {model} failed ({error}); give the whole prompt, and no chat") from None


def _template(model: str, settings: dict[str, Any]) -> str:
    if path := optional_file(model, "chat_template.jinja"):
        try:
            return path.read_text("utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise Error(f"{path} cannot be read as UTF-8 ({error}); fetch it again") from None
    template = settings.get("chat_template")
    if isinstance(template, list):
        named = (entry for entry in template if isinstance(entry, dict) and entry.get("name") == "default")
        template = next(named, {}).get("template")
    if not isinstance(template, str):
        raise Error(f'{model} has no "chat_template"; give a plain prompt without chat, or use an instruct model')
    return template


def _optional_json(model: str, name: str) -> dict[str, Any]:
    path = optional_file(model, name)
    return read_json(path) if path else {}


def _to_json(value: Any, **options: Any) -> str:
    """Jinja's own filter escapes HTML."""
    return json.dumps(value, **{"ensure_ascii": False, **options})


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)
