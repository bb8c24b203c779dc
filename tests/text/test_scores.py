"""A text is scored as it was trained on, by the published definitions, in bounded memory."""

import zlib

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from ulib import UlibError
from ulib.data.texts import Text
from ulib.fleet.models.checkpoint import causal_model
from ulib.fleet.text import training
from ulib.fleet.text.encoding import NOTHING, Encoder, Tokens, token_dataset, windows
from ulib.fleet.text.recitation import recall_scores, rouge_l, verbatim
from ulib.fleet.text.scores import TextReader

PAIR = Text("w3 w4", chat=(("user", "w1 w2"),))
START = 121


def shapes_fed_to(model):
    shapes = []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, x: shapes.append(tuple(x[0].shape)))
    return shapes


@torch.no_grad()
def test_batched_scores_are_those_of_the_definitions(folders, make_tokenizer, texts):
    model, encode = causal_model(folders["saw"]), Encoder(make_tokenizer())
    chosen = [Text(text[text.index(" ", 4) :], text[: text.index(" ", 4)]) for text in texts[110:130]]
    reader = TextReader(model, encode, window=32, batch_size=7)
    found = reader.scores(map(encode, chosen))
    found |= recall_scores(reader, chosen, found["loss"], [])
    for row, text in enumerate(chosen):
        tokens = torch.tensor(encode.tokenizer.encode(text.prompt + text.answer))
        first = len(text.prompt.split())
        log_p, tokens = model(tokens[None]).logits[0, first - 1 : -1].double().log_softmax(1), tokens[first:]
        own, mean = log_p[range(len(tokens)), tokens], (log_p.exp() * log_p).sum(1)
        deviation = ((log_p.exp() * log_p**2).sum(1) - mean**2).clamp(min=1e-6).sqrt()
        right, k = (log_p.argmax(1) == tokens).tolist(), int(0.4 * len(tokens))
        longest_ending = max(n for n in range(len(right) + 1) if all(right[len(right) - n :]))
        expected = {
            "loss": own.mean(),
            "zlib": own.mean() / len(zlib.compress(text.answer.encode())),
            "min_k": own.sort().values[:k].mean(),
            "min_k_plus": ((own - mean) / deviation).sort().values[:k].mean(),
            "exact_memorisation": np.mean(right),
            "extraction_strength": longest_ending / len(right),
        }
        assert {name: found[name][row] for name in expected} == pytest.approx(
            {name: float(one) for name, one in expected.items()}, rel=1e-3, abs=1e-4
        )


def test_padding_changes_no_completion(folders, make_tokenizer, texts):
    model, chosen = causal_model(folders["saw"]), list(map(Text, texts[114:126]))
    alone, together = (TextReader(model, Encoder(make_tokenizer()), 32, size) for size in (1, 12))
    assert verbatim(alone, chosen).tolist() == verbatim(together, chosen).tolist()


def test_rouge_counts_stems_in_order():
    assert rouge_l("The cats were running home.", "a cat runs, then home; the end") == 3 / 5
    assert rouge_l("a b c d", "d c b a") == 1 / 4


@pytest.mark.parametrize("start", [[], [START]])
@pytest.mark.parametrize("first", [1, 7, 8, 30, 39])
def test_windows_score_each_token_once_after_the_start_token_and_some_context(first, start):
    text = Tokens([*start, *range(40)], len(start) + first)
    pieces = list(windows(text, 9, start))
    assert [token for ids, scored_from in pieces for token in ids[scored_from:]] == list(range(first, 40))
    for ids, scored_from in pieces:
        assert len(ids) <= 9 and ids[: len(start)] == start and ids.count(START) == len(start)
        assert scored_from - len(start) >= min(first, 2)


def test_only_the_answer_is_scored_in_any_layout(make_tokenizer):
    chatty = make_tokenizer()
    chatty.chat_template = "{% for m in messages %}w9 {{ m.content }} w8 {% endfor %}"
    for encode, prompt in [
        (Encoder(make_tokenizer()), "Question: w1 w2\nAnswer: "),
        (Encoder(chatty, system="w5"), "w9 w5 w8 w9 w1 w2 w8 w9 "),
        (Encoder(chatty, "w7 {question} "), "w7 w1 w2 "),
    ]:
        tokens, first = encode(PAIR)
        assert encode.prompt(PAIR) == prompt and chatty.decode(tokens[first:]) == "w3 w4"


@pytest.mark.parametrize("template", [None, "w5 {question} ", "<s> w5 {question} "])
def test_there_is_one_start_token_whether_or_not_the_template_spells_it(template, make_tokenizer):
    encode = Encoder(make_tokenizer(start_token=True), template)
    for text in (PAIR, Text("w3 w4")):
        ids, first = encode(text)
        assert ids[0] == START and ids.count(START) == 1
        assert encode.tokenizer.decode(ids[first:]) == "w3 w4"


def test_a_tokenizer_without_offsets_finds_the_answer(transformers):
    encode = Encoder(transformers.ByT5Tokenizer())
    ids, first = encode(PAIR)
    assert encode.tokenizer.decode(ids[first:]) == "w3 w4"


def test_a_chat_template_that_takes_no_system_prompt_names_the_argument(make_tokenizer):
    tokenizer = make_tokenizer()
    tokenizer.chat_template = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
    with pytest.raises(UlibError, match="an empty `system`"):
        Encoder(tokenizer, system="w5")(PAIR)


@pytest.mark.parametrize("text", ["", " ", "w7"])
def test_a_text_without_a_token_to_predict_has_nothing_to_score(text, make_tokenizer):
    assert Encoder(make_tokenizer())(Text(text)) == NOTHING


def test_one_long_text_does_not_pad_the_short_ones(make_llama, make_tokenizer):
    model, pieces = make_llama(), [Tokens([1] * length, 1) for length in [10] * 50 + [300]]
    shapes = shapes_fed_to(model)
    TextReader(model, Encoder(make_tokenizer()), window=512, batch_size=64).scores(pieces)
    data = token_dataset(pieces)
    training.token_loss(model, data.x, data.y)
    assert shapes == [(1, 299), (50, 9)] * 2


def test_a_loss_in_small_batches_is_the_plain_loss_with_the_same_gradient(make_llama, monkeypatch):
    model, rng = make_llama(), np.random.default_rng(0)
    data = token_dataset([Tokens(rng.integers(122, size=length).tolist(), 2) for length in range(4, 20)])
    plain = cross_entropy(model(data.x).logits.transpose(1, 2), data.y)
    monkeypatch.setattr(training, "_MOST_LOGITS", 40 * 122)
    shapes = shapes_fed_to(model)
    bounded = training.token_loss(model, data.x, data.y)
    torch.testing.assert_close(bounded, plain)
    torch.testing.assert_close(*(torch.autograd.grad(one, model.parameters()) for one in (bounded, plain)))
    assert max(rows * width for rows, width in shapes) <= 40
