"""Causal language models, whether an audit trains them or only reads them."""

import copy
import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ulib.data.dataset import PADDING, Dataset
from ulib.data.texts import Text, read_texts
from ulib.errors import UlibError, check_whole
from ulib.fleet import Loader, Method, Readings, TextRecipe
from ulib.fleet.fleet import Rows
from ulib.fleet.jobs import Train, clock
from ulib.fleet.models.checkpoint import (
    causal_model,
    check_causal,
    check_saved,
    check_vocabulary,
    context_length,
    tokenizer_of,
)
from ulib.fleet.networks import ReadBatch
from ulib.fleet.store import Arrays
from ulib.fleet.text.encoding import NOTHING, Encoder, Tokens, token_dataset, windows
from ulib.fleet.text.recitation import recall_scores
from ulib.fleet.text.scores import TextReader, batch_scores, with_signal
from ulib.fleet.text.training import only_last, sign_descent, token_loss
from ulib.fleet.weights import copy_model, modes_kept
from ulib.tasks.network import NetworkOptions, NetworkTask
from ulib.tasks.views import RELEARNING_STEPS, Views
from ulib.unlearning.catalogue import CLASSIFIER, TEXT, text_method

_READING_WINDOW = 2048
_TIMED_TEXTS = 16
_SPAN = 7  # the tokens that are scored at the end of a passage from `load_text`
_RELEARNING_BATCH, _RELEARNING_WINDOW = 4, 128  # texts and tokens, few enough for any model that can be read
RELEARNED_TEXTS = RELEARNING_STEPS * _RELEARNING_BATCH


@dataclass(frozen=True, kw_only=True)
class TextOptions(NetworkOptions):
    tokenizer: Any = None
    template: str | None = None
    system: str | None = None
    window: int | None = None
    text_columns: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        if self.window is not None:
            check_whole("window", self.window, 4)


class TextTask(NetworkTask):
    """A model that predicts each next token: of strings, of answers, or of the passages of `load_text`.

    The factory is None if nothing is to be trained. `data` then holds a hash of each text, and not tokens.

    Attributes:
        texts: The examples, unless they are passages.
    """

    signal = "log_prob"
    kind = "a language model"
    methods = TEXT
    option_type = TextOptions
    options: TextOptions
    texts: Sequence[Text] | None = None

    def default_training(self, rows: int) -> tuple[Train, str]:
        recipe = replace(TextRecipe(epochs=5), **self._given())
        return recipe, f"AdamW at {recipe.lr:g} with linear decay, for {recipe.epochs} epochs"

    def read_batch(self) -> ReadBatch:
        return partial(batch_scores, span=self._span)

    def views(self) -> Views:
        shape = partial(_output_shape, span=self._span)
        return Views(self.read_batch(), shape, token_loss, rate=0.001, optimizer=sign_descent)

    def suited(self, method: Method) -> Method:
        if method.function is CLASSIFIER["ga"].function:  # the one name that both kinds of model have
            method = text_method("ga", **method.settings)
        whole = method.builtin and "span" in method.settings and self._span is None
        return method.using(span=None) if whole else method

    def planted(self, rows: np.ndarray, seed: int) -> Self:
        """Each canary's scored tokens are drawn at random from the distinct tokens of all the texts."""
        x = self.data.x.clone()
        y = self.data.y.clone()
        tokens = y[y != PADDING].unique()
        scored = only_last(y[rows], self._span) != PADDING
        drawn = tokens[np.random.default_rng(seed).integers(len(tokens), size=scored.shape)]
        y[rows] = torch.where(scored, drawn, y[rows])
        if not x.is_floating_point():  # a frozen trunk's states stay as they are
            x[rows, 1:] = torch.where(scored[:, :-1], y[rows, :-1], x[rows, 1:])
        task = copy.copy(self)
        task.data = replace(self.data, x=x, y=y)
        return task

    def encoder(self, model: Any) -> Encoder:
        """How texts are put to `model`, which may be a folder or a hub name."""
        check_saved(model)
        return Encoder(
            tokenizer_of(model, self.options.tokenizer), self.options.template, self.options.system
        )

    @contextmanager
    def reader(self, source: Any, device: str) -> Iterator[TextReader]:
        """`source`, ready to read texts. A loaded model stays on its device, and gets its modes back."""
        encode = self.encoder(source)
        model = causal_model(source)
        with modes_kept(model), torch.no_grad():
            if model is not source:
                model.to(device)
            check_causal(model.eval(), getattr(model, "name_or_path", "") or "The model")
            window = int(min(self.options.window or _READING_WINDOW, context_length(model)))
            yield TextReader(model, encode, window, self.options.batch_size)
        if model is not source:
            _free(model)

    def seconds_a_text(self, model: Any, texts: Sequence[Text], device: str) -> float:
        """How long `model` takes to score one of these texts, going by a few."""
        with self.reader(model, device) as reader:
            sample = _checked_tokens(reader, texts[:: max(1, len(texts) // _TIMED_TEXTS)])
            started = clock(device)
            reader.scores(sample)
            return (clock(device) - started) / len(sample)

    def read_model(
        self,
        model: Any,
        rows: np.ndarray,
        *,
        viewed: int = 0,
        retained: Rows = (),
        device: str = "cpu",
        recited: Rows = (),
    ) -> Readings:
        """The model reads the texts with its own tokenizer, and a long one in overlapping windows.

        A text in which this model has no token to predict reads NaN.

        Args:
            recited: Positions among `rows` that get the `recall_scores` too, which are slow.
        """
        if self.texts is None:
            return super().read_model(
                causal_model(model), rows, viewed=viewed, retained=retained, device=device
            )
        texts = [self.texts[row] for row in rows]
        with self.reader(model, device) as reader:
            tokens = _checked_tokens(reader, texts)
            scores = with_signal(reader.scores(tokens))
            if not np.isfinite(scores["signal"][[text.scored > 0 for text in tokens]]).all():
                raise UlibError("The model's probabilities are not finite. Its training has diverged.")
            scores |= recall_scores(reader, texts, scores["loss"], recited)
        self._note_reading(reader, texts, tokens)
        if not viewed:
            return Readings.of(scores)
        known = [reader.encode(self.texts[row]) for row in retained]
        return Readings.of(scores, self._views_of_copies(model, reader, tokens[:viewed], known, device))

    @property
    def _span(self) -> int | None:
        """A string or an answer is scored and forgotten whole."""
        return _SPAN if self.texts is None else None

    def _views_of_copies(
        self, source: Any, reader: TextReader, viewed: list[Tokens], retained: list[Tokens], device: str
    ) -> Arrays:
        def loss(of: nn.Module) -> np.ndarray:
            return replace(reader, model=of).scores(viewed)["loss"]

        window = min(reader.window, _RELEARNING_WINDOW)
        pieces = [piece for text in retained for piece in windows(text, window, reader.encode.start)]
        data = token_dataset(pieces or [NOTHING])
        if isinstance(source, nn.Module):
            device = str(next(source.parameters()).device)
        data = replace(data, x=data.x.to(device), y=data.y.to(device))
        loader = Loader.over(data, np.arange(len(pieces)), batch_size=_RELEARNING_BATCH)
        with closing(_private_copies(source, device)) as copies:
            return self.views().of_altered_copies(partial(next, copies), loss, loader)

    def _note_reading(self, reader: TextReader, texts: Sequence[Text], tokens: Sequence[Tokens]) -> None:
        notes, window = [], reader.window
        if long := sum(len(text.ids) > window for text in tokens):
            notes.append(
                f"{long:,} texts are longer than {window:,} tokens, and were read in overlapping windows of "
                "that size. Each token is scored once, and each text counts once."
            )
        if any(text.chat for text in texts):
            prompt = reader.encode.prompt(Text("", chat=(("user", "QUESTION"),)))
            notes.append(
                f"Only answers are scored, after the prompt {prompt!r}. If training used another, give it as "
                "`template`."
            )
        self.notes += [note for note in notes if note not in self.notes]

    def _join(self, parts: Mapping[str, Any]) -> tuple[Dataset, list[int]]:
        if any(isinstance(part, Dataset) for part in parts.values()):
            return _joined_passages(list(parts.values()))
        sets = [read_texts(part, name, self.options.text_columns) for name, part in parts.items()]
        self.texts = texts = [text for one in sets for text in one]
        if self.factory is None:
            hashes = pd.util.hash_array(np.array([repr(text[:3]) for text in texts], object))
            data = Dataset(
                "texts", torch.tensor(hashes.astype(np.int64))[:, None], torch.zeros(len(texts), 1)
            )
            empty = [not text.answer.strip() for text in texts]
        else:
            tokens = self._for_training(texts)
            data = token_dataset(tokens)
            empty = [not text.scored for text in tokens]
        self.left_out = np.flatnonzero(empty)
        if any(empty):
            self.notes.append(
                f"{sum(empty):,} of {len(texts):,} texts have nothing to score, and were left out."
            )
        return data, [len(one) for one in sets]

    def _for_training(self, texts: Sequence[Text]) -> list[Tokens]:
        """Each text whole, unless the user says with `window` that their training cuts it."""
        source = self.factory
        if isinstance(source, str | os.PathLike):
            self.factory = partial(causal_model, os.fspath(source))
            model = self.build()
        else:
            source = model = self.build_distinct()
        check_causal(model.eval(), "The model" if source is model else source)
        encode = self.encoder(source)
        tokens = [encode(text) for text in texts]
        check_vocabulary(model, max(max(text.ids) for text in tokens))
        most = min(self.options.window or np.inf, context_length(model))
        if not (long := sum(len(text.ids) > most for text in tokens)):
            return tokens
        if self.options.window is None:
            raise UlibError(
                f"{long:,} texts are longer than the {most:,} tokens that the model can read. Split them as "
                f"your training does, or pass window={most} if your training cuts them short."
            )
        self.notes.append(f"{long:,} texts were cut to {most:,} tokens for training, as `window` asks.")
        return [next(windows(text, int(most), encode.start), NOTHING) for text in tokens]


def _joined_passages(sets: list[Any]) -> tuple[Dataset, list[int]]:
    if not all(isinstance(one, Dataset) and one.y.shape[1:] == sets[0].y.shape[1:] for one in sets):
        raise UlibError("Give strings, question-and-answer pairs, or passages of one length from load_text.")
    x = torch.cat([one.x for one in sets])
    y = torch.cat([one.y for one in sets])
    return replace(sets[0], x=x, y=y), [len(one) for one in sets]


def _checked_tokens(reader: TextReader, texts: Sequence[Text]) -> list[Tokens]:
    tokens = [reader.encode(text) for text in texts]
    check_vocabulary(reader.model, max(max(text.ids) for text in tokens))
    return tokens


def _output_shape(model: nn.Module, x: Tensor, y: Tensor, span: int | None) -> dict[str, Tensor]:
    """What a text's predictions say besides the probabilities of its own tokens."""
    scores = batch_scores(model, x, y, span)
    return {name: scores[name] for name in ("entropy", "rank")}


def _private_copies(source: Any, device: str) -> Generator[nn.Module, None, None]:
    """One copy after another, in float32, where a small step is not rounded away."""
    while True:
        model = copy_model(source) if isinstance(source, nn.Module) else causal_model(source).to(device)
        try:
            yield nn.Module.float(model).eval()  # transformers' own `float` refuses some models
        finally:
            _free(model)


def _free(model: nn.Module) -> None:
    """A model refers to itself, so Python would keep its weights until the next collection of garbage."""
    for weight in model.parameters():
        weight.data = weight.new_empty(0)
