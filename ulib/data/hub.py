"""Pretrained models from the Hugging Face hub or a folder. Each loads whole, and runs no code of its own."""

import json
import os
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

from safetensors import SafetensorError, safe_open

from ulib.errors import UlibError, require

_KINDS = {
    "AutoModel": "an image model",
    "AutoModelForCausalLM": "a causal language model",
    "AutoModelForSequenceClassification": "a text classifier",
    "AutoModelForImageClassification": "an image classifier",
    "AutoImageProcessor": "an image processor",
    "AutoTokenizer": "a tokenizer",
}
# Older versions of transformers saved these among the weights.
_CONSTANTS = re.compile(r"\.(masked_bias|attn\.bias|attention\.bias|inv_freq|position_ids)$")


def model_folder(name: str, revision: str | None = None) -> Path:
    """The folder called `name`, or else a copy of the hub's model of that name."""
    folder = Path(name).expanduser()
    if folder.is_file():
        raise UlibError(f"{name} is a file. Give the folder that `save_pretrained` wrote.")
    return folder if folder.is_dir() else _download(name, revision)


def load_tokenizer(name: str) -> Any:
    return _from_pretrained("AutoTokenizer", name)


def load_image_model(name: str) -> Any:
    """An image model without its classifier."""
    model, found = _load_weights("AutoModel", name)
    # Some architectures add a pooler that their checkpoints lack, and no feature goes through it.
    check_complete(name, [key for key in found["missing_keys"] if not key.startswith("pooler.")], [])
    return model


def load_language_model(name: str) -> Any:
    model, found = _load_weights("AutoModelForCausalLM", name)
    check_complete(name, found["missing_keys"], _unused(found))
    return model


def load_image_processor(name: str) -> Any:
    return _from_pretrained("AutoImageProcessor", name)


def load_classifier(kind: str, name: str, classes: int | None = None) -> Any:
    """A classifier, whole. With `classes` it is a start for training, whose head is new unless it fits."""
    if classes is None:
        model, found = _load_weights(kind, name)
        check_complete(name, found["missing_keys"], _unused(found))
        return model
    model, found = _load_weights(kind, name, num_labels=classes)
    body = f"{model.base_model_prefix}."
    missing = [key for key in found["missing_keys"] if key.startswith(body) and ".pooler." not in key]
    check_complete(name, missing, [])
    return model


def saved_settings(file: Path) -> dict[str, Any]:
    """The content of a file such as `config.json`."""
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise UlibError(
            f"Cannot read {file} ({error}). Save the model again with `save_pretrained`."
        ) from error


def check_weight_files(name: str, *, adapter: bool = False) -> None:
    """Refuse weights that are absent, pickled or cut short."""
    folder = model_folder(name)
    files = [file for file in folder.glob("*.safetensors") if (file.stem == "adapter_model") == adapter]
    if not files:
        loader = "peft.AutoPeftModelForCausalLM" if adapter else "its class in transformers"
        raise UlibError(
            f"{name} has no safetensors weights. ulib reads no .bin file, since one can run code. If you "
            f"trust yours, convert it: load it with {loader}, and call `save_pretrained` on a new folder."
        )
    if (folder / "model.safetensors").exists() and (folder / "model.safetensors.index.json").exists():
        raise UlibError(
            f"{name} holds two sets of weights: model.safetensors, and the shards that "
            "model.safetensors.index.json lists. Remove the older set."
        )
    for file in files:
        try:
            with safe_open(file, "np"):
                pass
        except (OSError, SafetensorError) as error:
            raise UlibError(
                f"{file} is cut short, damaged, or only a Git LFS pointer ({error}). Copy it again."
            ) from error


def _load_weights(kind: str, name: str, **head: Any) -> tuple[Any, dict[str, Any]]:
    """The model as float32, and transformers' account of the weights that it missed or did not use."""
    check_weight_files(name)
    if "quantization_config" in saved_settings(model_folder(name) / "config.json"):
        raise UlibError(
            f"{name} is quantised, and transformers would download code to run it. Give the model as it was "
            "before quantisation, or load it yourself and give the loaded model."
        )
    # On a GPU, transformers swaps in kernels from the hub unless told not to, and config.json can name more.
    no_kernels = {"use_kernels": False, "attn_implementation": None, "experts_implementation": None}
    with mock.patch.dict(os.environ, USE_HUB_KERNELS="NO"):
        model, found = _from_pretrained(
            kind,
            name,
            use_safetensors=True,
            dtype="float32",
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that they are listed
            **no_kernels,
            **head,
        )
    body = f"{model.base_model_prefix}." if head else ""  # a new head has a shape of its own
    if misshapen := [key for key, *_ in found["mismatched_keys"] if key.startswith(body)]:
        raise UlibError(
            f"In {name}, {_some(misshapen)} have other shapes than config.json gives them. Save the model "
            "again with `save_pretrained`."
        )
    return model, found


def check_complete(name: str, missing: Collection[str], unused: Collection[str]) -> None:
    """Refuse a model that kept some random weights, or left some saved ones unused."""
    problems = []
    if missing:
        problems.append(f"It lacks {_some(missing)}.")
    if unused:
        problems.append(f"The model has no place for {_some(unused)}.")
    if problems:
        raise UlibError(
            f"{name} does not load completely, so another model would be audited. {' '.join(problems)} Save "
            "it with `save_pretrained`, without wrappers such as torch.compile's, or load it "
            "yourself and give the loaded model."
        )


def _unused(found: dict[str, Any]) -> list[str]:
    return [key for key in found["unexpected_keys"] if not _CONSTANTS.search(key)]


def _some(keys: Collection[str]) -> str:
    more = f" and {len(keys) - 4:,} more" if len(keys) > 4 else ""
    return f"the weights {', '.join(sorted(keys)[:4])}{more}"


def _from_pretrained(kind: str, name: str, **options: Any) -> Any:
    with quietly():
        loader = getattr(require("transformers", "text"), kind)
        folder = model_folder(name)
        try:
            return loader.from_pretrained(folder, trust_remote_code=False, local_files_only=True, **options)
        except (OSError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise UlibError(
                f"Cannot load {name} as {_KINDS[kind]} that needs no code of its own. transformers "
                f"says: {cause}"
            ) from error


@cache
def _download(name: str, revision: str | None) -> Path:
    """Pickled weights and Python files are never downloaded."""
    hub = require("huggingface_hub", "text")
    wanted = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]
    try:
        return Path(
            hub.snapshot_download(name, revision=revision, allow_patterns=wanted, ignore_patterns="*/*")
        )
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
    verbosity = logging.get_verbosity()
    bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
