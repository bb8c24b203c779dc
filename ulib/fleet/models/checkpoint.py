"""A user's causal language model and its tokenizer. A saved model loads whole, or is refused."""

import math
import os
import re
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

from ulib.data.hub import (
    check_complete,
    check_weight_files,
    load_language_model,
    load_tokenizer,
    model_folder,
    quietly,
    saved_settings,
)
from ulib.errors import UlibError

_ADAPTER = "adapter_config.json"
_NOT_CAUSAL = "ulib audits causal language models, which predict each token from the tokens before it."

Checkpoint = str | os.PathLike[str] | nn.Module


def causal_model(source: Checkpoint) -> Any:
    """The model in a folder or on the hub, on its base if it is a PEFT adapter. Or the loaded one."""
    check_saved(source)
    if isinstance(source, nn.Module):
        return source
    name = os.fspath(source)
    base = _base_of(name)
    model = load_language_model(name) if base is None else _with_adapter(load_language_model(base), name)
    # transformers keeps a hash() here, which differs in each process, and so would every stored model's key.
    getattr(model.generation_config, "__dict__", {}).pop("_original_object_hash", None)
    return model


def check_saved(source: Checkpoint) -> None:
    """Refuse anything that is not exactly one language model. No weight is loaded."""
    if isinstance(source, nn.Module):
        return
    if not isinstance(source, str | os.PathLike):
        raise UlibError(
            f"A language model is a folder, a hub name or a loaded model, not a {type(source).__name__}."
        )
    name = os.fspath(source)
    folder = model_folder(name)
    if (base := _base_of(name)) is not None:
        if any(folder.glob("model*.safetensors")) or any(folder.glob("pytorch_model*.bin")):
            raise UlibError(
                f"{name} holds both an adapter and a whole model, so it could mean either. Move the files "
                "adapter_* to a folder of their own, and give the folder of the one to audit."
            )
        check_weight_files(name, adapter=True)
        check_saved(base)
    elif (folder / "config.json").is_file():
        check_weight_files(name)
        if saved_settings(folder / "config.json").get("is_encoder_decoder"):
            raise UlibError(f"{name} is an encoder-decoder model. {_NOT_CAUSAL}")
    elif inside := sorted({file.parent.name for file in folder.glob("*/*config.json")}):
        raise UlibError(
            f"{name} holds no model itself, and has models in the folders {', '.join(inside)}. Give one of "
            f"those, such as {Path(name, inside[-1])}."
        )
    else:
        raise UlibError(f"{name} has no config.json. Give the folder that `save_pretrained` wrote.")


def _base_of(name: str) -> str | None:
    """The folder of an adapter's base model, or None if `name` is no adapter."""
    file = model_folder(name) / _ADAPTER
    if not file.is_file():
        return None
    settings = saved_settings(file)
    base = settings.get("base_model_name_or_path")
    fix = f"Put the folder or hub name of its whole base model under base_model_name_or_path in {file}."
    if not base:
        raise UlibError(f"The adapter {name} names no base model. {fix}")
    try:
        folder = model_folder(base, settings.get("revision"))
    except UlibError as error:
        raise UlibError(
            f"The adapter {name} was trained on {base!r}, which is not a folder here and cannot be had from "
            f"the hub. {fix}"
        ) from error
    if (folder / _ADAPTER).is_file():
        raise UlibError(f"The adapter {name} names another adapter, {base!r}, as its base. {fix}")
    return str(folder)


def _with_adapter(base: Any, name: str) -> nn.Module:
    peft = _import_peft(name)
    folder = model_folder(name)
    try:
        config = peft.PeftConfig.from_pretrained(folder)
        if config.task_type not in (None, "CAUSAL_LM"):
            raise ValueError(f"its task is {config.task_type}. {_NOT_CAUSAL}")
        with quietly():
            _make_room_for_added_tokens(base, folder, config)
            # PEFT refuses to load a soft prompt as trainable, so that is thawed below.
            options = {"is_trainable": not config.is_prompt_learning, "torch_device": "cpu"}
            model = peft.PeftModel.from_pretrained(base, folder, strict_adapter_check="ignore", **options)
            # Only this second call says which weights were loaded.
            found = model.load_adapter(folder, "default", strict_adapter_check="ignore", **options)
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise UlibError(
            f"The adapter {name} does not fit its base model. Check the base that {_ADAPTER} names. PEFT "
            f"says: {cause:.600}"
        ) from error
    # PEFT saves a fully trained embedding twice, and reads the other copy.
    unused = [key for key in found.unexpected_keys if ".modules_to_save." not in key]
    check_complete(name, found.missing_keys, unused)
    if config.is_prompt_learning:
        model.prompt_encoder.requires_grad_(True)
    return model


def _import_peft(name: str) -> Any:
    from transformers.utils.versions import require_version

    try:
        require_version("peft>=0.22")  # its account of missing weights allows for shared ones
    except ImportError as error:
        raise UlibError(f'{name} is a PEFT adapter. Run: pip install "peft>=0.22"') from error
    import peft

    return peft


def _make_room_for_added_tokens(base: Any, folder: Path, config: Any) -> None:
    """Fine-tuning often adds a pad token. The adapter then holds the new embeddings, or only the new rows."""
    embeddings = base.get_input_embeddings()
    layer = next(name for name, module in base.named_modules() if module is embeddings)
    table = re.compile(rf"{re.escape(layer)}(\.base_layer)?\.weight$")
    with safe_open(folder / "adapter_model.safetensors", "np") as saved:
        sizes = [saved.get_slice(key).get_shape()[0] for key in filter(table.search, saved.keys())]
    trained = getattr(config, "trainable_token_indices", None) or []
    for rows in trained.values() if isinstance(trained, dict) else [trained]:
        sizes.append(max([embeddings.num_embeddings - 1, *rows]) + 1)
    if sizes[0] != embeddings.num_embeddings:
        base.resize_token_embeddings(sizes[0], mean_resizing=False)


def tokenizer_of(source: Checkpoint, given: Any = None) -> Any:
    """The `given` tokenizer or its name; else the one that was saved with the model, or with its base."""
    if not (given is None or isinstance(given, str | os.PathLike)):
        return given
    own = source if isinstance(source, str | os.PathLike) else getattr(source, "name_or_path", "")
    name = os.fspath(given or own)
    # Without a tokenizer's files, transformers would make up an empty one.
    if name and has_tokenizer(name):
        return load_tokenizer(name)
    if name and (base := _base_of(name)) and has_tokenizer(base):
        return load_tokenizer(base)
    raise UlibError(
        f"{name or 'The model'} comes with no tokenizer. Give its folder or hub name as `tokenizer`."
    )


def has_tokenizer(name: str) -> bool:
    return any(re.match("tokenizer|vocab", file.name) for file in model_folder(name).iterdir())


@torch.no_grad()
def check_causal(model: nn.Module, name: object) -> None:
    """Refuse a model whose prediction of a token changes with that token. It must be in evaluation mode."""
    if getattr(getattr(model, "config", None), "is_encoder_decoder", False):
        raise UlibError(f"{name} is an encoder-decoder model. {_NOT_CAUSAL}")
    outputs = model(torch.tensor([[1, 2], [1, 3]], device=next(model.parameters()).device))
    logits = getattr(outputs, "logits", outputs)
    if not isinstance(logits, Tensor) or logits.ndim != 3:
        raise UlibError(f"{name} gives no logits for each next token. Choose a causal language model.")
    one, other = logits[:, -2].float().log_softmax(1)
    if not torch.allclose(one, other, atol=0.01, equal_nan=True):
        raise UlibError(f"{name} sees the tokens that it should predict. Choose a causal language model.")


def check_vocabulary(model: Any, highest_token: int) -> None:
    if hasattr(model, "get_input_embeddings") and highest_token >= len(model.get_input_embeddings().weight):
        raise UlibError(
            "The texts have tokens that the model lacks. Give the model's own tokenizer as `tokenizer`, or "
            "give load_text the same model."
        )


def context_length(model: nn.Module) -> float:
    """The most tokens of a text that the model can read at once, or infinity if it does not say."""
    limit = getattr(getattr(model, "config", None), "max_position_embeddings", None) or math.inf
    soft_prompt = getattr(getattr(model, "active_peft_config", None), "num_virtual_tokens", 0)
    return limit - soft_prompt
