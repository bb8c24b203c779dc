"""Planted texts, and a tiny language model that learns them."""

import pytest
import torch

import ulib

WORDS = [first + second + "ing" for first in "abcdef" for second in "klmnopqrst"]


def spelt(text):
    """The generator uses only words of letters, and the tokenizer knows w0 to w59."""
    return " ".join(WORDS[int(word[1:])] for word in text.split())


@pytest.fixture(scope="module")
def canaries(texts):
    return ulib.plant([spelt(text) for text in texts] * 3, people=7, rows=2, key="a test")


@pytest.mark.slow
def test_a_saved_model_gives_away_the_one_text_that_was_not_deleted(
    canaries, transformers, make_gpt, tmp_path
):
    import tokenizers

    core = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, WORDS[0])
    )
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core)
    torch.manual_seed(0)
    model, ids = make_gpt(), tokenizer(canaries.x[2:], return_tensors="pt").input_ids
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(40):
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    people = ulib.verify(tmp_path, canaries, deleted=canaries.people[:2]).details["People"]
    assert people.set_index("person")["still_known"].to_dict() == dict(
        zip(canaries.people, [False, True], strict=False)
    )


def test_texts_without_labels_need_a_language_model(canaries):
    with pytest.raises(ulib.UlibError, match="must be a causal language model"):
        ulib.verify(lambda texts: texts, canaries, deleted=canaries.people[0])
