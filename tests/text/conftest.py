"""Tiny language models, and a tokenizer of made-up words."""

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
