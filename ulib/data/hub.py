"""Pretrained models from the Hugging Face hub or a folder, loaded without running any of their code."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from ulib.errors import UlibError, require

_KINDS = {
    "AutoModel": ("an image model", "microsoft/resnet-18"),
    "AutoModelForCausalLM": ("a causal language model", "distilbert/distilgpt2"),
    "AutoTokenizer": ("a tokenizer", "distilbert/distilgpt2"),
}


def from_pretrained(kind: str, name: str) -> Any:
    """Load with one of transformers' classes. Weights come from safetensors files only, as float32."""
    with quietly():
        loader, folder = getattr(require("transformers", "text"), kind), model_folder(name)
        options = {} if kind == "AutoTokenizer" else {"use_safetensors": True, "dtype": "float32"}
        if options and not any(folder.glob("*.safetensors")):
            raise UlibError(
                f"{name} has no safetensors weights, and pickled ones can run code. Choose another model."
            )
        try:
            return loader.from_pretrained(folder, trust_remote_code=False, local_files_only=True, **options)
        except (OSError, ValueError) as error:
            (what, example), cause = _KINDS[kind], str(error).partition("\n")[0]
            raise UlibError(
                f"Cannot load {name} as {what} that needs no code of its own. Choose another, such as "
                f"{example}. transformers says: {cause}"
            ) from error


def model_folder(name: str) -> Path:
    return folder if (folder := Path(name).expanduser()).is_dir() else _download(name)


@cache
def _download(name: str) -> Path:
    """Pickled weights and Python files are never downloaded."""
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]
    try:
        return Path(snapshot_download(name, allow_patterns=wanted, ignore_patterns=["*/*"]))
    except (OSError, ValueError) as error:
        raise UlibError(
            f"Cannot get the model {name!r} from the Hugging Face hub ({type(error).__name__}), and it is "
            "not a folder. Check its name and your connection."
        ) from error


@contextmanager
def quietly() -> Iterator[None]:
    """Keep progress bars and advice out of a notebook's outputs."""
    warnings.filterwarnings("ignore", "IProgress not found")
    logging = require("transformers", "text").logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
