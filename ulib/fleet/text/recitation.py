"""How much of a text a language model recites when it is given the beginning."""

import re
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from ulib.data.hub import quietly
from ulib.data.texts import Text
from ulib.errors import require
from ulib.fleet.text.encoding import Encoder, windows
from ulib.fleet.text.scores import text_scores

_LONGEST_COMPLETION = 128
_TOKENS_AT_ONCE = 2048
_GREEDY = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}


def recall_scores(
    model: Any,
    encode: Encoder,
    texts: Sequence[Text],
    loss: np.ndarray,
    recited: Sequence[int] | np.ndarray,
    window: int,
    batch_size: int,
) -> dict[str, np.ndarray]:
    """The scores that need the texts themselves, and not only their tokens.

    `zlib` is for every text. `verbatim` is for the `recited` positions, and if there are any, `truth_ratio`
    is for the texts that come with wrong answers. Both are NaN elsewhere.
    """
    scores = {"zlib": loss / [len(zlib.compress(text.answer.encode())) for text in texts]}
    if len(recited) and hasattr(model, "generate"):
        scores["verbatim"] = np.full(len(texts), np.nan)
        scores["verbatim"][recited] = verbatim(
            model, encode, [texts[at] for at in recited], window, batch_size
        )
    if len(recited) and any(text.wrong for text in texts):
        scores["truth_ratio"] = _truth_ratios(model, encode, texts, window, batch_size)
    return {name: values for name, values in scores.items() if not np.isnan(values).all()}


def _truth_ratios(
    model: Any, encode: Encoder, texts: Sequence[Text], window: int, batch_size: int
) -> np.ndarray:
    """TOFU's ratio: how probable a text's wrong answers are, against a paraphrase of its right one."""
    answers = {at: (text.paraphrase, *text.wrong) for at, text in enumerate(texts) if text.wrong}
    variants = [texts[at]._replace(answer=answer) for at in answers for answer in answers[at]]
    pieces = [list(windows(encode(variant), window, encode.start)) for variant in variants]
    losses = iter(text_scores(model, pieces, batch_size)["loss"])
    ratios = np.full(len(texts), np.nan)
    for at in answers:
        right, *wrong = (next(losses) for _ in answers[at])
        ratios[at] = np.exp(np.mean(wrong) - right)
    return ratios


@torch.no_grad()
def verbatim(model: Any, encode: Encoder, texts: Sequence[Text], window: int, batch_size: int) -> np.ndarray:
    """`rouge_l` of a greedy completion as long as the truth: an answer, or a text's second half."""
    pairs = [_prompt_and_truth(encode, text, window) for text in texts]
    lengths = [len(prompt) + len(truth) for prompt, truth in pairs]
    waiting = sorted(
        (at for at, (_, truth) in enumerate(pairs) if truth), key=lengths.__getitem__, reverse=True
    )
    recalls = np.full(len(texts), np.nan)
    while waiting:
        size = np.clip(_TOKENS_AT_ONCE // lengths[waiting[0]], 1, batch_size)
        batch, waiting = waiting[:size], waiting[size:]
        prompts, truths = zip(*(pairs[at] for at in batch), strict=True)
        completions = _complete(model, prompts, max(map(len, truths)))
        for at, truth, made in zip(batch, truths, completions, strict=True):
            recalls[at] = rouge_l(
                *encode.tokenizer.batch_decode([truth, made[: len(truth)]], skip_special_tokens=True)
            )
    return recalls


def _prompt_and_truth(encode: Encoder, text: Text, window: int) -> tuple[list[int], list[int]]:
    """Each takes at most half of the window."""
    ids, first = encode(text)
    if not (text.prompt or text.chat):
        first = max(first, min(len(ids), window) // 2)
    begin = max(len(encode.start), first + len(encode.start) - window // 2)
    return encode.start + ids[begin:first], ids[first : first + min(_LONGEST_COMPLETION, window // 2)]


def _complete(model: Any, prompts: Sequence[list[int]], length: int) -> list[list[int]]:
    x = pad_sequence(list(map(torch.tensor, prompts)), True, -1, "left").to(model.device)
    with quietly():
        made = model.generate(
            input_ids=x.clamp(min=0), attention_mask=(x >= 0).long(), max_new_tokens=length, **_GREEDY
        )
    return made[:, x.shape[1] :].tolist()


def rouge_l(truth: str, guess: str) -> float:
    """The share of the truth's stemmed words that the guess has in order. Only a to z and digits count."""
    scorer = require("rouge_score.rouge_scorer", "text").RougeScorer(["rougeL"], use_stemmer=True)
    return scorer.score(truth, guess)["rougeL"].recall if re.search("[A-Za-z0-9]", truth) else np.nan
