"""Tiny language models, and texts of made-up words."""

import numpy as np
import pytest
import torch


@pytest.fixture(scope="session")
def transformers():
    return pytest.importorskip("transformers")


@pytest.fixture(scope="session")
def make_tokenizer(transformers):
    """Knows the words w0 to w59. As in GPT-2, a space belongs to the word after it."""
    import tokenizers

    def make(start_token=False):
        words = [f"w{number}" for number in range(60)]
        vocabulary = {word: n for n, word in enumerate(["?", *words, *(f"▁{word}" for word in words), "<s>"])}
        core = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "?"))
        core.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
        core.decoder = tokenizers.decoders.Metaspace()
        if start_token:
            core.post_processor = tokenizers.processors.TemplateProcessing(
                single="<s> $A", special_tokens=[("<s>", vocabulary["<s>"])]
            )
        return transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="?", bos_token="<s>")

    return make


@pytest.fixture(scope="session")
def make_llama(transformers):
    def make(vocabulary=122, **settings):
        torch.manual_seed(0)
        shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        config = transformers.LlamaConfig(vocab_size=vocabulary, initializer_range=0.3, **shape | settings)
        return transformers.LlamaForCausalLM(config).eval()

    return make


@pytest.fixture(scope="session")
def texts():
    rng = np.random.default_rng(0)
    return [" ".join(f"w{word}" for word in rng.integers(60, size=rng.integers(8, 13))) for _ in range(240)]


@pytest.fixture(scope="session")
def sets(texts):
    return {"retain": texts[:60], "forget": texts[60:120], "unseen": texts[120:]}


@pytest.fixture(scope="session")
def make_gpt(transformers):
    def make():
        sizes = {"n_layer": 1, "n_head": 2, "n_embd": 48, "n_positions": 32, "vocab_size": 122}
        plain = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop", "bos_token_id", "eos_token_id"), 0)
        return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **plain))

    return make


@pytest.fixture(scope="session")
def fine_tune(make_tokenizer):
    def train(model, texts, steps=70):
        batch = make_tokenizer()(texts, padding=True, return_tensors="pt")
        labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for _ in range(steps):
            model(batch.input_ids, labels=labels).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return model

    return train


@pytest.fixture(scope="session")
def folders(make_gpt, make_tokenizer, fine_tune, sets, tmp_path_factory):
    """Saved models. `saw` was trained on retain and forget, and `clean` and `retrained` on retain alone."""
    root = tmp_path_factory.mktemp("models")
    torch.manual_seed(0)
    models = {"base": make_gpt(), "saw": fine_tune(make_gpt(), sets["retain"] + sets["forget"], 130)}
    models |= {name: fine_tune(make_gpt(), sets["retain"]) for name in ("clean", "retrained")}
    for name, model in models.items():
        model.save_pretrained(root / name)
        make_tokenizer().save_pretrained(root / name)
    return {name: str(root / name) for name in models}
