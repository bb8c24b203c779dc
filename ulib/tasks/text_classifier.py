"""Hugging Face classifiers of texts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ulib.data.labelled_texts import read_labelled_texts
from ulib.data.user_data import Part
from ulib.errors import UlibError, check_whole
from ulib.fleet.models.checkpoint import tokenizer_of
from ulib.fleet.models.classifiers import TEXTS, has_own_tokenizer, is_pipeline, masks_padding, setting
from ulib.tasks.classifier import ClassifierOptions
from ulib.tasks.hub_classifier import HubClassifierTask, Prepare


@dataclass(frozen=True, kw_only=True)
class TextClassifierOptions(ClassifierOptions):
    tokenizer: Any = None
    window: int | None = None

    def __post_init__(self) -> None:
        if self.window is not None:
            check_whole("window", self.window, 4)


class TextClassifierTask(HubClassifierTask):
    """Its batches are token ids, filled up with padding. `model(x)` masks the padding by itself."""

    kind = "a text classifier"
    auto_class = TEXTS
    option_type = TextClassifierOptions
    options: TextClassifierOptions

    def examples(self, rows: np.ndarray) -> tuple[Any, Any]:
        """Texts where the user gave texts, so that canaries are made of words."""
        if not self._has_texts:
            return super().examples(rows)
        return np.array([self._inputs[row] for row in rows], object), self.data.y[rows].numpy()

    @property
    def _has_texts(self) -> bool:
        return all(isinstance(one, str) for one in self._inputs)

    def _holding(self, x: Any, y: Any) -> Self:
        if not self._has_texts:
            return super()._holding(x, y)
        task = super()._holding(self._token_ids(self._start, list(x))[0], torch.as_tensor(y))
        task._inputs = list(x)
        return task

    def _for_black_box(self, rows: np.ndarray) -> Any:
        return [self._inputs[row] for row in rows] if self._has_texts else super()._for_black_box(rows)

    def _keep(self, parts: Mapping[str, Any]) -> None:
        read = {name: read_labelled_texts(part, name) for name, part in parts.items()}
        self._inputs: list[Any] = [one for inputs, _ in read.values() for one in inputs]
        self._targets = {name: labels for name, (_, labels) in read.items()}

    def _encoded(self, model: Any) -> tuple[dict[str, Part], Prepare]:
        ids, padding = self._token_ids(model, self._inputs)
        pieces = ids.split([len(labels) for labels in self._targets.values()])
        parts = {name: Part(x, self._targets[name]) for name, x in zip(self._targets, pieces, strict=True)}
        return parts, partial(masks_padding, padding=padding)

    def _token_ids(self, model: Any, inputs: Sequence[Any]) -> tuple[Tensor, int]:
        """A row of ids for each input, and the id that fills the rows up."""
        padding = setting(model, "pad_token_id")
        longest = setting(model, "max_position_embeddings") or np.inf
        cut = {"truncation": True, "max_length": self.options.window} if self.options.window else {}
        if padding is None or any(isinstance(one, str) for one in inputs):
            tokenizer = self._tokenizer(model)
            inputs = [
                tokenizer(one, verbose=False, **cut)["input_ids"] if isinstance(one, str) else one
                for one in inputs
            ]
            longest = min(longest, tokenizer.model_max_length)
            padding = next(
                (one for one in (padding, tokenizer.pad_token_id, tokenizer.eos_token_id) if one is not None),
                0,
            )
        if long := sum(len(one) > longest for one in inputs):
            raise UlibError(
                f"{long:,} texts are longer than the {longest:,} tokens that the model can read. If your "
                f"training cuts them short, say where, as in window={longest}."
            )
        ids = pad_sequence([torch.tensor(one, dtype=torch.int64) for one in inputs], True, padding)
        if ids.max() >= (setting(model, "vocab_size") or np.inf):
            raise UlibError(
                f"The token {int(ids.max())} lies outside the model's vocabulary. Give the model's own "
                "`tokenizer`."
            )
        return ids, padding

    def _tokenizer(self, model: Any) -> Any:
        """The one that the user gave, else the model's own, else that of the factory's models."""
        model = model if has_own_tokenizer(model) else self._start
        if is_pipeline(model) and self.options.tokenizer is None:
            return model.tokenizer
        return tokenizer_of(model, self.options.tokenizer)
