"""How much of a text a language model recites, and whether it prefers a right answer to wrong ones."""

import re
import zlib
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from ulib.data.hub import quietly
from ulib.data.texts import Text
from ulib.errors import require
from ulib.fleet.text.scores import TextReader
from ulib.report import progress

_LONGEST_TRUTH = 128
_TOKENS_AT_ONCE = 4096
_GREEDY = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}


def recall_scores(
    reader: TextReader, texts: Sequence[Text], loss: np.ndarray, recited: Sequence[int] | np.ndarray
) -> dict[str, np.ndarray]:
    """The scores that need the texts themselves, and not only their tokens.

    `zlib` is for every text. `verbatim` is for the `recited` positions, and if there are any, `truth_ratio`
    is for the texts that come with wrong answers. Both are NaN elsewhere.
    """
    scores = {"zlib": loss / [len(zlib.compress(text.answer.encode())) for text in texts]}
    if len(recited):
        scores |= {name: np.full(len(texts), np.nan) for name in ("verbatim", "truth_ratio")}
        if hasattr(reader.model, "generate"):
            scores["verbatim"][recited] = verbatim(reader, [texts[at] for at in recited])
        if questions := [at for at, text in enumerate(texts) if text.wrong]:
            choices = choice_log_probs(reader, [texts[at] for at in questions])
            scores["truth_ratio"][questions] = truth_ratios(choices)
    return {name: values for name, values in scores.items() if not np.isnan(values).all()}


def choice_log_probs(reader: TextReader, texts: Sequence[Text]) -> list[np.ndarray]:
    """For each question, a token's mean log-probability in the right answer, and then in each wrong one.

    The right answer is the paraphrase, if there is one.
    """
    choices = [(text.paraphrase or text.answer, *text.wrong) for text in texts]
    variants = [text._replace(answer=one) for text, own in zip(texts, choices, strict=True) for one in own]
    log_probs = reader.scores(map(reader.encode.with_ending, variants))["loss"]
    return np.split(log_probs, np.cumsum([len(own) for own in choices])[:-1])


def truth_ratios(choices: Sequence[np.ndarray]) -> np.ndarray:
    """TOFU's ratio: how probable a question's wrong answers are, against its right one."""
    return np.exp([np.mean(wrong) - right for right, *wrong in choices])


@torch.no_grad()
def verbatim(reader: TextReader, texts: Sequence[Text], new_tokens: int | None = None) -> np.ndarray:
    """`rouge_l` of a greedy completion against the truth: an answer, or a text's second half.

    The completion is as long as the truth, or else at most `new_tokens`.
    """
    tokenizer = reader.encode.tokenizer
    prompts, truths = zip(*(_prompt_and_truth(reader, text) for text in texts), strict=True)
    lengths = [min(new_tokens or len(truth), reader.window // 2) for truth in truths]
    waiting = sorted((at for at, truth in enumerate(truths) if truth), key=lambda at: len(prompts[at]))
    size = int(np.clip(_TOKENS_AT_ONCE // (max(map(len, prompts)) + max(lengths)), 1, reader.batch_size))
    batches = [waiting[start : start + size] for start in range(0, len(waiting), size)]
    recalls = np.full(len(texts), np.nan)
    for batch in progress(batches, "Completing texts", len(batches)):
        completions = _complete(reader.model, [prompts[at] for at in batch], max(lengths[at] for at in batch))
        for at, made in zip(batch, completions, strict=True):
            guess = list(takewhile(lambda token: token != tokenizer.eos_token_id, made[: lengths[at]]))
            recalls[at] = rouge_l(*tokenizer.batch_decode([truths[at], guess], skip_special_tokens=True))
    return recalls


def _prompt_and_truth(reader: TextReader, text: Text) -> tuple[list[int], list[int]]:
    """Each takes at most half of the window."""
    ids, first = reader.encode(text)
    start = reader.encode.start
    half = reader.window // 2
    if not (text.prompt or text.chat):
        first = max(first, min(len(ids) // 2, half))
    begin = max(len(start), first + len(start) - half)
    return start + ids[begin:first], ids[first : first + min(_LONGEST_TRUTH, half)]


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
