"""How well a language model recalls each text, by the measures of OpenUnlearning (Dorna et al., 2025)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ulib.data.dataset import PADDING
from ulib.fleet.text.encoding import Encoder, Tokens, token_dataset, windows
from ulib.fleet.text.training import next_token_logits, only_last, small_batches
from ulib.report import progress

_POSITIONS = 32  # whose probabilities over the vocabulary are worked on at once
_LOWEST = 0.4  # the share of a text's tokens that Min-K% averages
_SCORES = (
    "loss",
    "min_k",
    "min_k_plus",
    "exact_memorisation",
    "extraction_strength",
    "entropy",
    "rank",
    "tokens",
)


@dataclass(frozen=True)
class TextReader:
    """A loaded model, and how texts are put to it: at most `window` tokens of each at once."""

    model: Any
    encode: Encoder
    window: int
    batch_size: int

    def scores(self, texts: Iterable[Tokens]) -> dict[str, np.ndarray]:
        """The scores of each text. Higher means more familiar."""
        split = [list(windows(text, self.window, self.encode.start)) for text in texts]
        pieces = [piece for text in split for piece in text]
        by_length = sorted(range(len(pieces)), key=lambda at: len(pieces[at].ids), reverse=True)
        batches = [by_length[at : at + self.batch_size] for at in range(0, len(pieces), self.batch_size)]
        device = next(self.model.parameters()).device
        found: dict[int, np.ndarray] = {}
        for batch in progress(batches, "Scoring texts", len(batches)):
            data = token_dataset([pieces[at] for at in batch])
            lines = token_scores(self.model, data.x.to(device), data.y.to(device))
            found |= dict(zip(batch, lines, strict=True))
        in_order = (found[at] for at in range(len(pieces)))
        return summarise([np.concatenate([next(in_order) for _ in text] or [np.zeros(0)]) for text in split])


def batch_scores(model: nn.Module, x: Tensor, y: Tensor, span: int | None = None) -> dict[str, Tensor]:
    """The scores of each row of a batch, or of its last `span` labels, as a fleet reads them."""
    scores = with_signal(summarise(token_scores(model, x, only_last(y, span))))
    return {name: torch.from_numpy(values) for name, values in scores.items()}


def with_signal(scores: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A text's signal is the mean log-probability of its tokens."""
    return scores | {"signal": scores["loss"], "correct": scores["exact_memorisation"]}


@torch.no_grad()
def token_scores(model: nn.Module, x: Tensor, y: Tensor) -> list[np.ndarray]:
    """For each row of a batch, a line of `_against_vocabulary` for each of its labels."""
    found = {}
    for rows, width in small_batches(model, y):
        for row, logits in zip(rows.tolist(), next_token_logits(model, x[rows, :width]), strict=True):
            labelled = (y[row] != PADDING).nonzero()[:, 0]
            parts = [_against_vocabulary(logits[at], y[row, at]) for at in labelled.split(_POSITIONS)]
            found[row] = torch.cat(parts).cpu().double().numpy()
    return [found[row] for row in range(len(y))]


def _against_vocabulary(logits: Tensor, tokens: Tensor) -> Tensor:
    """Each token's log-probability, that standardised over the vocabulary, its rank, and the entropy."""
    log_probs = logits.float().log_softmax(1)
    own = log_probs.gather(1, tokens[:, None])[:, 0]
    probs = log_probs.exp()
    finite = log_probs.clamp(min=-1e4)
    mean = torch.linalg.vecdot(probs, finite)
    variance = torch.linalg.vecdot(probs, (finite - mean[:, None]).square_()).clamp(min=1e-6)
    rank = (log_probs >= own[:, None]).sum(1)
    return torch.stack([own, (own - mean) / variance.sqrt(), rank, -mean], 1)


def summarise(texts: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """Each text's scores, from its `token_scores`. Those of a text without a token are NaN."""
    summaries = [_summary(*text.T) if len(text) else {} for text in texts]
    return {name: np.array([one.get(name, np.nan) for one in summaries]) for name in _SCORES}


def _summary(
    log_probs: np.ndarray, standardised: np.ndarray, ranks: np.ndarray, entropies: np.ndarray
) -> dict[str, float]:
    ranked_first = ranks == 1
    lowest = max(1, int(_LOWEST * len(log_probs)))
    return {
        "loss": log_probs.mean(),
        "min_k": np.sort(log_probs)[:lowest].mean(),
        "min_k_plus": np.sort(standardised)[:lowest].mean(),
        "exact_memorisation": ranked_first.mean(),
        "extraction_strength": ranked_first[::-1].cumprod().mean(),
        "entropy": entropies.mean(),
        "rank": np.log(ranks.clip(min=1)).mean(),
        "tokens": len(log_probs),
    }
