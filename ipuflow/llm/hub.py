"""A model's files, from a folder or from Hugging Face."""

import json
import os
import re
from pathlib import Path
from typing import Any

from ipuflow.base.errors import Error

try:
    import huggingface_hub
    import tokenizers
    from huggingface_hub import constants, errors
    from huggingface_hub.file_download import repo_folder_name
except ImportError as error:
    raise Error(f'the models need {error.name}; in the checkout, run: pip install ".[models]"') from None


class MissingFileError(Error):
    """A model has no file of the name that was asked for."""


def model_file(model: str, *names: str) -> Path:
    """The first of `names` that `model` has. That is a folder, or a repository, which is downloaded on first use."""
    folder = Path(os.path.expanduser(model))
    is_folder = bool(model) and os.path.isdir(folder)
    if not is_folder and not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model):
        raise Error(f'"{model}" is neither a folder nor an OWNER/NAME on Hugging Face; give one of those')
    for name in names:
        path = folder / name if is_folder else _downloaded(model, name)
        if path and path.is_file():
            return path
    fix = "unset HF_HUB_OFFLINE" if constants.HF_HUB_OFFLINE and not is_folder else "give a folder that has it"
    raise MissingFileError(f"{model} has no {' or '.join(names)}; {fix}")


def optional_file(model: str, name: str) -> Path | None:
    try:
        return model_file(model, name)
    except MissingFileError:
        return None


def _downloaded(repository: str, name: str) -> Path | None:
    """A file of a repository, or None if it has no such file.

    All of a model's files must come from one commit. The cache remembers the commit of the first that was fetched,
    so each later one is asked for at that commit, and one that is already here needs no network.
    """
    folder = Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=repository, repo_type="model"))
    remembered = folder / "refs" / "main"
    commit = remembered.read_text().strip() if remembered.is_file() else None
    cached = huggingface_hub.try_to_load_from_cache(repository, name, revision=commit)
    if cached is not None or constants.HF_HUB_OFFLINE:  # anything but a path says that there is no such file
        return Path(cached) if isinstance(cached, str) else None
    try:
        return Path(huggingface_hub.hf_hub_download(repository, name, revision=commit))
    except Exception as error:  # the hub's own, its HTTP client's, or the disk's
        if _says_missing(error):
            return None
        cause = str(error).strip().partition("\n")[0]
        raise Error(f"cannot download {name} of {repository} ({cause}); try again, or give a folder") from None


def _says_missing(error: Exception) -> bool:
    """A mirror may answer with a bare 404, which the client reports as a failure to connect."""
    if isinstance(error, errors.LocalEntryNotFoundError):
        cause = error.__cause__
        return isinstance(cause, errors.HfHubHTTPError) and getattr(cause.response, "status_code", None) == 404
    return isinstance(error, errors.EntryNotFoundError)


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise Error(f"{path} is not valid JSON ({error}); fetch it again") from None
    if not isinstance(value, dict):
        raise Error(f"{path} must hold a JSON object; fetch it again")
    return value


def load_tokenizer(model: str) -> Any:
    """One that neither pads nor truncates."""
    path = model_file(model, "tokenizer.json")
    settings = read_json(path) | {"padding": None, "truncation": None}
    try:
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(settings))
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # a step since tokenizers 1.0
    except Exception as error:  # it raises no narrower kind
        raise Error(f"{path} is not a tokenizer ({error}); fetch it again") from None
