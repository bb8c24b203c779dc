"""Causal language models that an audit trains."""

import copy
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ulib.data.dataset import Dataset
from ulib.data.text import PADDING
from ulib.data.texts import Text, read_texts
from ulib.errors import UlibError
from ulib.fleet import Method, TextRecipe, read_span
from ulib.fleet.jobs import Read, Train
from ulib.fleet.models.checkpoint import Encoder, causal_model, check_causal, tokenizer_of, window_of
from ulib.fleet.models.recall import check_tokens, windows
from ulib.fleet.models.text import token_loss
from ulib.fleet.outputs import output_tensor
from ulib.fleet.store import Arrays
from ulib.tasks.network import NetworkTask
from ulib.tasks.views import Views
from ulib.unlearning.catalogue import CLASSIFIER, TEXT, text_method

_WINDOW = 128


class TextTask(NetworkTask):
    """A model that predicts each next token: of strings, of answers, or of the passages of `load_text`."""

    signal, methods = "log_prob", TEXT
    _span: int | None = 7  # of a passage; a string or an answer is scored and forgotten whole

    def default_training(self, rows: int) -> tuple[Train, str]:
        recipe = replace(TextRecipe(epochs=5), **self._given())
        return recipe, f"AdamW at {recipe.lr:g} with linear decay, for {recipe.epochs} epochs"

    def read_outputs(self) -> Read:
        return partial(read_span, span=self._span)

    def views(self, targets: int) -> Views:
        return Views(self.read_outputs(), targets, _output_shape, token_loss, rate=0.001)

    def reading(self, model: Any, rows: np.ndarray, device: str) -> Arrays:
        return super().reading(causal_model(model), rows, device)

    def suited(self, method: Method) -> Method:
        if method.function is CLASSIFIER["ga"].function:  # the one name that both kinds of model have
            method = text_method("ga", **method.settings)
        whole = method.builtin and "span" in method.settings and self._span is None
        return method.using(span=None) if whole else method

    def planted(self, rows: np.ndarray, seed: int) -> Self:
        """Each canary's scored tokens are drawn at random from the distinct tokens of all the texts."""
        x, y, task = self.data.x.clone(), self.data.y.clone(), copy.copy(self)
        tokens, scored = y[y != PADDING].unique(), y[rows] != PADDING
        if self._span:
            scored &= scored.flip(1).cumsum(1).flip(1) <= self._span
        drawn = tokens[np.random.default_rng(seed).integers(len(tokens), size=scored.shape)]
        y[rows] = torch.where(scored, drawn, y[rows])
        if not x.is_floating_point():  # a frozen trunk's states stay as they are
            x[rows, 1:] = torch.where(scored[:, :-1], y[rows, :-1], x[rows, 1:])
        task.data = replace(self.data, x=x, y=y)
        return task

    def _join(self, parts: Mapping[str, Any]) -> tuple[Dataset, list[int]]:
        sets: list[Any] = list(parts.values())
        if not any(isinstance(one, Dataset) for one in sets):
            sets = [read_texts(part, name) for name, part in parts.items()]
            return self._tokenised([text for one in sets for text in one]), [len(one) for one in sets]
        if not all(isinstance(one, Dataset) and one.y.shape[1:] == sets[0].y.shape[1:] for one in sets):
            raise UlibError(
                "Give strings, question-and-answer pairs, or passages of one length from load_text."
            )
        x, y = torch.cat([one.x for one in sets]), torch.cat([one.y for one in sets])
        return replace(sets[0], x=x, y=y), [len(one) for one in sets]

    def _tokenised(self, texts: list[Text]) -> Dataset:
        named, options, self._span = isinstance(source := self.factory, str | os.PathLike), self.options, None
        if named:
            self.factory = partial(causal_model, os.fspath(source))
        model = self.build() if named else self.build_distinct()
        check_causal(model.eval(), source if named else "The model")
        encode = Encoder(
            tokenizer_of(source if named else model, options.tokenizer), options.template, options.system
        )
        encoded, window = [encode(text) for text in texts], window_of(model, options.window or _WINDOW)
        check_tokens(model, encoded)
        if long := sum(len(tokens) > window for tokens, _ in encoded):
            self.notes.append(
                f"{long:,} texts were cut to {window:,} tokens. To train on more of them, raise `window`."
            )
        cut = [next(windows(*one, window)) for one in encoded]
        # The last token is an input too, so that texts that only end differently are distinct.
        x = [torch.tensor(tokens) for tokens, _ in cut]
        y = [torch.tensor([PADDING] * (first - 1) + tokens[first:] + [PADDING]) for tokens, first in cut]
        self.notes.append("What the starting model already knows of these texts is invisible to this audit.")
        return Dataset("texts", pad_sequence(x, True), pad_sequence(y, True, PADDING))


def _output_shape(outputs: Any, labels: Tensor) -> dict[str, Tensor]:
    """What a text's predictions say besides the probabilities of its own tokens."""
    rows = []
    for logits, tokens in zip(output_tensor(outputs), labels, strict=True):
        probs, tokens = logits[tokens != PADDING].float().softmax(1), tokens[tokens != PADDING, None]
        ranks = (probs >= probs.gather(1, tokens)).sum(1)
        rows.append(torch.stack([torch.special.entr(probs).sum(1).mean(), ranks.log().mean()]))
    return dict(zip(("entropy", "rank"), torch.stack(rows).T, strict=True))
