"""Hugging Face classifiers of texts or images, given as a folder, a hub name, a model or a pipeline."""

import os
import re
from functools import partial
from typing import Any

from torch import nn

from ulib.data.hub import load_classifier, load_image_processor, model_folder, saved_settings
from ulib.errors import UlibError
from ulib.fleet.models.checkpoint import has_tokenizer
from ulib.fleet.weights import copy_model

TEXTS, IMAGES = "AutoModelForSequenceClassification", "AutoModelForImageClassification"
_HEADS = {"ForSequenceClassification": TEXTS, "ForImageClassification": IMAGES}
_READ_PADDING = ("xlnet", "fnet")


def is_named(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and "://" not in os.fspath(source)


def is_pipeline(source: Any) -> bool:
    return hasattr(source, "postprocess") and isinstance(getattr(source, "model", None), nn.Module)


def classifier_kind(source: Any) -> str | None:
    """`TEXTS` or `IMAGES` for a model with a classifier's head, and None for anything else."""
    if is_named(source):
        if _config(source, "adapter_config.json").get("task_type") == "SEQ_CLS":
            raise UlibError(
                f"{source} is a classifier's adapter, which does not record its labels. Load it with peft, "
                "and pass the model itself."
            )
        names = _config(source).get("architectures") or []
    else:
        model = source.model if is_pipeline(source) else source
        names = [kind.__name__ for kind in type(model).__mro__] if hasattr(model, "config") else []
    return next((kind for head, kind in _HEADS.items() if any(head in name for name in names)), None)


def setting(source: Any, name: str) -> Any:
    """An entry of the model's configuration, or None."""
    if is_named(source):
        return _config(source).get(name)
    return getattr((source.model if is_pipeline(source) else source).config, name, None)


def own_labels(source: Any) -> list[str] | None:
    """The name of each output, unless they are the placeholders LABEL_0, LABEL_1 and so on."""
    names = setting(source, "id2label") or {}
    labels = [str(names[number]) for number in sorted(names, key=int)]
    return None if all(re.fullmatch(r"LABEL_\d+", label) for label in labels) else labels


def opened(source: Any, kind: str, classes: int | None = None) -> nn.Module:
    """A model that takes one tensor. A loaded one is copied, and so stays as it is.

    With `classes`, a saved model is a starting point for training, and gets a new head unless its own fits.
    """
    if (problem := setting(source, "problem_type")) not in (None, "single_label_classification"):
        raise UlibError(
            f"This model was trained for {problem}, and ulib audits Hugging Face classifiers that choose one "
            "class. Wrap it in a module that takes one tensor and gives one output, or write a Task."
        )
    if is_named(source):
        return load_classifier(kind, os.fspath(source), classes)
    return copy_model(source.model if is_pipeline(source) else source)


def saved_at(source: Any) -> str:
    """The folder or hub name that a model came from, or an empty string."""
    model = source.model if is_pipeline(source) else source
    return os.fspath(model) if is_named(model) else getattr(model, "name_or_path", "")


def has_own_tokenizer(source: Any) -> bool:
    return is_pipeline(source) or (bool(name := saved_at(source)) and has_tokenizer(name))


def has_image_processor(name: Any) -> bool:
    return (model_folder(os.fspath(name)) / "preprocessor_config.json").exists()


def image_processor_of(source: Any) -> Any:
    """What resizes and normalises images for this model, or None if it comes without."""
    if is_pipeline(source):
        return source.image_processor
    name = saved_at(source)
    return load_image_processor(name) if name and has_image_processor(name) else None


def masks_padding(model: Any, padding: int) -> nn.Module:
    """Let `model(x)` take token ids that are filled up with `padding`, and ignore the filling."""
    if model.config.model_type in _READ_PADDING:
        raise UlibError(
            f"The answers of a {model.config.model_type} model change with the padding after a text. Wrap it "
            "in a module that takes one tensor, and give the texts as ids, padded as in training."
        )
    if model.config.pad_token_id is None:  # a decoder finds a text's last token by it
        model.config.pad_token_id = padding
    model.register_forward_pre_hook(partial(_mask_padding, padding), with_kwargs=True)
    return model


def _mask_padding(padding: int, model: nn.Module, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
    ids = given[0] if given else named.get("input_ids")
    if ids is None or len(given) > 1 or named.get("attention_mask") is not None:
        return None
    # Only the run at the end is filling, since the same token may end a sentence within a text.
    mask = (ids != padding).flip(1).cumsum(1).flip(1) > 0
    mask[:, 0] = True
    width = int(mask.sum(1).max())
    return (), named | {"input_ids": ids[:, :width], "attention_mask": mask[:, :width].long()}


def _config(name: Any, file_name: str = "config.json") -> dict[str, Any]:
    file = model_folder(os.fspath(name)) / file_name
    return saved_settings(file) if file.exists() else {}
