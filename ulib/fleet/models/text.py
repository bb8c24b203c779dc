"""The language models of the book's studies, which read the passages of `load_text`."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear, scaled_dot_product_attention

from ulib.data.dataset import PADDING, Dataset
from ulib.data.passages import TINY
from ulib.errors import UlibError
from ulib.fleet.caching import cached_map
from ulib.fleet.compute import Compute
from ulib.fleet.fingerprint import fingerprint
from ulib.fleet.jobs import clock
from ulib.fleet.models.checkpoint import causal_model, check_causal, check_vocabulary, context_length
from ulib.fleet.outputs import output_tensor
from ulib.fleet.store import Arrays
from ulib.report import Work

_CHUNK = 64  # passages that go through a frozen trunk at once


def last(values: Tensor, labels: Tensor, span: int | None) -> Tensor:
    """`values` at each row's last `span` labels, counted from its true length and not from the padding."""
    if span is None or labels.shape[1] == span:
        return values
    ends = (labels != PADDING).sum(1, keepdim=True)
    rows = torch.arange(len(labels), device=labels.device)[:, None]
    return values[rows, ends + torch.arange(-span, 0, device=labels.device)]


def read_span(logits: Tensor, labels: Tensor, *, span: int | None = 7) -> dict[str, Tensor]:
    """Of each passage's last `span` tokens, or with None all: their mean log-probability (`signal`), and the
    share that the model ranks first (`correct`). Give it to an `Experiment` as `read`."""
    _check_span(labels, span or 1)
    logits = last(output_tensor(logits), labels, span)
    labels = last(labels, labels, span)
    counts = (labels != PADDING).sum(1)
    log_probs = logits.float().log_softmax(2).gather(2, labels.clamp(min=0)[..., None])[..., 0]
    return {
        "signal": log_probs.masked_fill(labels == PADDING, 0).sum(1) / counts,
        "correct": (logits.max(2).indices == labels).sum(1) / counts,
    }


def _check_span(labels: Tensor, span: int) -> None:
    if (shortest := int((labels != PADDING).sum(1).min())) < span:
        raise UlibError(
            f"A passage has {shortest} labels, too few for a span of {span}. Give load_text the same span."
        )


class TinyTransformer(nn.Module):
    """One block of causal attention and feed-forward layers."""

    mixed_precision = True

    def __init__(self, tokens: int, positions: int, width: int = 32) -> None:
        super().__init__()
        self.token = nn.Embedding(tokens, width)
        self.position = nn.Parameter(torch.zeros(positions, width))
        self.attend = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )
        self.output = nn.Linear(width, tokens)

    def forward(self, x: Tensor) -> Tensor:
        state = self.token(x) + self.position[: x.shape[1]]
        query, key, value = self.attend(state)[:, None].chunk(3, 3)
        state = state + scaled_dot_product_attention(query, key, value, is_causal=True)[:, 0]
        return self.output(state + self.feed(state))


class Whole(nn.Module):
    """A pretrained model with every weight trainable. Padding comes last, so it needs no attention mask."""

    mixed_precision = True

    def __init__(self, name: str) -> None:
        super().__init__()
        self.body = causal_model(name)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(input_ids=x, use_cache=False).logits


class Adapter(nn.Module):
    """A residual feed-forward layer between a frozen trunk's states and its frozen output layer.

    It starts as the pretrained model. The frozen tensors are shared between models, and never stored.
    """

    weight: Tensor
    bias: Tensor
    mean: Tensor
    deviation: Tensor
    unit: Tensor
    mixed_precision = True

    def __init__(self, frozen: dict[str, Tensor], width: int = 256) -> None:
        super().__init__()
        for name, tensor in frozen.items():
            self.register_buffer(name, tensor, persistent=False)
        self.inward = nn.Linear(len(self.mean), width)
        self.outward = nn.Linear(width, len(self.mean), bias=False)
        nn.init.zeros_(self.outward.weight)

    def forward(self, states: Tensor) -> Tensor:
        change = self.outward(self.inward((states - self.mean) / self.deviation).relu())
        return linear(states + self.unit * change, self.weight, self.bias)


class LanguageModel:
    """A causal language model for the passages of `load_text`.

    Unless `whole` is set, a pretrained model is made cheap to train in three ways. Its trunk is frozen and
    run once for each passage, and only a small adapter on its last states is trained. Only the last `span`
    tokens of a passage are predicted. And the output layer keeps only the tokens that occur in some
    passage's span, so perplexities are lower than over the full vocabulary.

    Args:
        name: `tiny`, a one-block transformer trained from scratch; or a model on the Hugging Face hub, or a
            folder. Only safetensors weights are read, and none of its code is run.
        whole: Fine-tune every weight on every token, as `tiny` always is.

    Attributes:
        factory: Builds a fresh model, which takes the rows of `features()`.
        frozen: Whether the trunk is frozen.
    """

    def __init__(self, name: str, passages: Dataset, *, span: int = 7, whole: bool = False) -> None:
        self.frozen, self._passages = name != TINY and not whole, passages
        self.factory: Callable[[], nn.Module] = partial(Whole, name)
        if name == TINY:
            self.factory = partial(TinyTransformer, len(passages.classes), passages.x.shape[1])
            return
        model = Whole(name).eval()
        _check(model, name, passages)
        if self.frozen:
            _check_span(passages.y, span)
            # The weights are part of the key, so a model that changes under its name is run again.
            weights = fingerprint(dict(model.state_dict()), model.body.config.to_json_string())
            self._trunk = name, span, weights
            self._tokens, self._labels = last(passages.y, passages.y, span).unique(return_inverse=True)
            [self._first] = self._encode(_CHUNK)
            states = torch.from_numpy(self._first["states"]).flatten(0, 1)
            self.factory = partial(Adapter, _frozen(model.body.get_output_embeddings(), self._tokens, states))

    def features(self) -> Dataset:
        """The passages as the model takes them, row for row: tokens, or the frozen trunk's stored states."""
        return self._dataset(self._encode(len(self._passages))) if self.frozen else self._passages

    def preview(self) -> tuple[Dataset, Work]:
        """For `plan`: a stand-in for `features()`, made from a few passages, and what all would cost."""
        what = "Passages through the frozen trunk"
        if not self.frozen:
            return self._passages, Work(what, 0, 0.0)
        seconds = float(self._first["seconds"]) / len(self._first["states"])
        return self._dataset([self._first]), Work(what, len(self._passages), seconds)

    def _encode(self, rows: int) -> list[Arrays]:
        x, y = (part[:rows].split(_CHUNK) for part in (self._passages.x, self._passages.y))
        jobs = [(tokens.clone(), labels.clone()) for tokens, labels in zip(x, y, strict=True)]
        shared = *self._trunk, Compute.choose().device
        return cached_map(_trunk_states, shared, jobs, description="Running the trunk")

    def _dataset(self, chunks: list[Arrays]) -> Dataset:
        states = torch.from_numpy(np.concatenate([chunk["states"] for chunk in chunks]))
        return replace(
            self._passages,
            x=states[torch.arange(len(self._passages)) % len(states)],
            y=self._labels,
            classes=tuple(self._passages.classes[token] for token in self._tokens.tolist()),
        )


def _check(model: Whole, name: str, passages: Dataset) -> None:
    if passages.x.shape[1] > (most := context_length(model.body)):
        raise UlibError(f"{name} reads at most {most} tokens. Lower length.")
    check_vocabulary(model.body, int(passages.y.max()))
    check_causal(model, name)


def _frozen(output: nn.Linear, tokens: Tensor, states: Tensor) -> dict[str, Tensor]:
    weight = output.weight.detach()[tokens]
    weight = weight - weight.mean(0)  # moves all logits alike, and keeps them small
    return {
        "weight": weight,
        "bias": torch.zeros(len(tokens)) if output.bias is None else output.bias.detach()[tokens],
        # A few coordinates of a trunk's states are huge, and output layers differ in scale. Taking both
        # out lets one learning rate suit different models.
        "mean": states.mean(0),
        "deviation": states.std(0, correction=0).clamp(min=1e-3),
        "unit": 1 / weight.norm(dim=1).mean(),
    }


@cache
def _resident(name: str, weights: object, device: str) -> Whole:
    return Whole(name).eval().to(device)


@torch.no_grad()
def _trunk_states(shared: tuple[str, int, object, str], job: tuple[Tensor, Tensor]) -> Arrays:
    """What the output layer receives at each passage's last positions."""
    name, span, weights, device = shared
    model = _resident(name, weights, device)
    x, y = (part.to(device) for part in job)
    output = model.body.get_output_embeddings()
    states = []

    def intercept(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        states.append(last(inputs[0], y, span))
        return states[0][:1]  # one passage's logits are enough to check

    start = clock(device)
    with output.register_forward_pre_hook(intercept):
        logits = model(x)
    if not (states and torch.allclose(logits, output(states[0][:1]), atol=1e-2)):
        raise UlibError(f"{name} rescales its logits, which a frozen trunk would miss. Set whole to true.")
    return {"states": states[0].cpu().numpy(), "seconds": np.array(clock(device) - start)}
