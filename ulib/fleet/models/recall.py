"""How well a language model recalls each text, by the measures of OpenUnlearning (Dorna et al., 2025)."""

import re
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ulib.data.hub import quietly
from ulib.data.texts import Text
from ulib.errors import UlibError, require
from ulib.fleet.models.checkpoint import Encoder
from ulib.fleet.outputs import output_tensor
from ulib.fleet.store import Arrays
from ulib.report import progress

_BATCH_TOKENS, _POSITIONS, _LONGEST_COMPLETION = 2048, 64, 128


def check_tokens(model: Any, encoded: Sequence[tuple[list[int], int]]) -> None:
    known = model.get_input_embeddings().num_embeddings if hasattr(model, "get_input_embeddings") else np.inf
    if max(max(tokens) for tokens, _ in encoded) >= known:
        raise UlibError(
            "The tokenizer gives tokens that the model lacks. Give the model's own as `tokenizer`."
        )


@torch.no_grad()
def text_scores(
    model: nn.Module, encode: Encoder, texts: Sequence[Text], window: int, batch_size: int
) -> Arrays:
    """OpenUnlearning's scores of each text, signed so that higher means more familiar."""
    encoded = [encode(text) for text in texts]
    check_tokens(model, encoded)
    pieces = [(row, *piece) for row, one in enumerate(encoded) for piece in windows(*one, window)]
    found: dict[int, Tensor] = {}
    batches = list(_batches([len(tokens) for _, tokens, _ in pieces], batch_size))
    for batch in progress(batches, "Scoring texts", len(batches)):
        rows = [torch.tensor(pieces[at][1], device=next(model.parameters()).device) for at in batch]
        x = nn.utils.rnn.pad_sequence(
            [row[:-1] for row in rows], batch_first=True
        )  # causal, so it needs no mask
        logits = output_tensor(model(x))[:, -x.shape[1] :]  # prompt tuning adds positions in front
        for at, row, own in zip(batch, rows, logits, strict=True):
            first = pieces[at][2]
            parts = zip(
                own[first - 1 : len(row) - 1].split(_POSITIONS), row[first:].split(_POSITIONS), strict=True
            )
            found[at] = torch.cat([_token_scores(*part) for part in parts]).cpu()
    read: list[list[Tensor]] = [[] for _ in texts]
    for at, (number, *_) in enumerate(pieces):
        read[number].append(found[at])
    table = pd.DataFrame(_summary(text, own) for text, own in zip(texts, read, strict=True))
    if not np.isfinite(table.to_numpy()).all():
        raise UlibError("The model's probabilities are not finite. Its training or unlearning has diverged.")
    return {str(name): column.to_numpy() for name, column in table.items()}


def windows(tokens: list[int], first: int, window: int) -> Iterator[tuple[list[int], int]]:
    """Pieces that score each token once. Each after the first starts with a quarter window of context."""
    start = 0 if first < window else first - max(window // 4, window - (len(tokens) - first))
    while first < len(tokens):
        yield tokens[start : start + window], first - start
        first = start + window
        start = first - window // 4


def _batches(lengths: Sequence[int], batch_size: int) -> Iterator[np.ndarray]:
    order = np.argsort(lengths, kind="stable")[::-1]
    while len(order):
        batch, order = np.split(order, [np.clip(_BATCH_TOKENS // lengths[order[0]], 1, batch_size)])
        yield batch


def _token_scores(logits: Tensor, tokens: Tensor) -> Tensor:
    """Each token's log-probability, that standardised over the vocabulary, and whether it ranks first."""
    log_probs = logits.float().log_softmax(1)
    own, probs = log_probs.gather(1, tokens[:, None])[:, 0], log_probs.exp()
    finite = log_probs.clamp(min=-1e4)
    mean = torch.linalg.vecdot(probs, finite)
    variance = torch.linalg.vecdot(probs, (finite - mean[:, None]).square_()).clamp(min=1e-6)
    return torch.stack([own, (own - mean) / variance.sqrt(), logits.max(1).indices == tokens], 1)


def _summary(text: Text, pieces: list[Tensor]) -> dict[str, float]:
    log_probs, standard, right = torch.cat(pieces).double().numpy().T
    lowest = max(1, int(0.4 * len(right)))
    return {
        "signal": log_probs.mean(),
        "loss": log_probs.mean(),
        "zlib": log_probs.mean() / len(zlib.compress(text.answer.encode())),
        "min_k": np.sort(log_probs)[:lowest].mean(),
        "min_k_plus": np.sort(standard)[:lowest].mean(),
        "exact_memorisation": right.mean(),
        "extraction_strength": right[::-1].cumprod().mean(),
        "tokens": len(right),
        "windows": len(pieces),
    }


@torch.no_grad()
def verbatim(model: Any, encode: Encoder, texts: Sequence[Text], window: int, batch_size: int) -> np.ndarray:
    """ROUGE-L recall of a greedy completion as long as the truth: an answer, or a text's second half."""
    prompts, truths, recalls = [], [], np.full(len(texts), np.nan)
    for text, (tokens, first) in zip(texts, map(encode, texts), strict=True):
        first = first if text.prompt or text.chat else max(first, min(len(tokens), window) // 2)
        truths.append(tokens[first : first + min(_LONGEST_COMPLETION, window // 2)])
        prompts.append(torch.tensor(tokens[:first][-(window // 2) :]))
    for batch in _batches(
        [len(one) + len(truth) for one, truth in zip(prompts, truths, strict=True)], batch_size
    ):
        x = nn.utils.rnn.pad_sequence([prompts[at] for at in batch], True, -1, "left").to(model.device)
        greedy = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}
        with quietly():
            longest = max(len(truths[at]) for at in batch)
            made = model.generate(
                input_ids=x.clamp(min=0), attention_mask=(x >= 0).long(), max_new_tokens=longest, **greedy
            )
        for at, tokens in zip(batch, made[:, x.shape[1] :].tolist(), strict=True):
            pair = [truths[at], tokens[: len(truths[at])]]
            recalls[at] = rouge_l(*encode.tokenizer.batch_decode(pair, skip_special_tokens=True))
    return recalls


def rouge_l(truth: str, guess: str) -> float:
    """The share of the truth's stemmed words that the guess has in order. Only a to z and digits count."""
    scorer = require("rouge_score.rouge_scorer", "text").RougeScorer(["rougeL"], use_stemmer=True)
    return scorer.score(truth, guess)["rougeL"].recall if re.search("[A-Za-z0-9]", truth) else np.nan
