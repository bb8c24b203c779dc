import json
import math
import os
import shutil
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest
import torch

from ulib import UlibError
from ulib.data import Dataset, load_text
from ulib.fleet import Fleet, LanguageModel, Shadow, TextRecipe, read_span

TOKENS, SPAN = 40, 3
SIZES = {"vocab_size": TOKENS, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
SIZES |= {"max_position_embeddings": 16, "initializer_range": 0.5}
WIDE = {**SIZES, "intermediate_size": 16}


@pytest.fixture(scope="module")
def passages():
    """More than one chunk of the trunk, of unequal lengths, and with tokens that are in no span."""
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(5, 30, (70, 9), generator=generator)
    padding = torch.arange(8) >= torch.randint(SPAN, 9, (70, 1), generator=generator)
    x, y = tokens[:, :-1].masked_fill(padding, 0), tokens[:, 1:].masked_fill(padding, -100)
    return Dataset("random", x, y, tuple(map(str, range(TOKENS))))


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    transformers = pytest.importorskip("transformers")
    configs = {
        "gpt2": transformers.GPT2Config(**SIZES),
        "llama": transformers.LlamaConfig(**WIDE),
        "biased": transformers.PhiConfig(**WIDE),
        "rescaled": transformers.GraniteConfig(**WIDE, logits_scaling=4.0),
        "masked": transformers.BertConfig(**WIDE),
    }
    root = tmp_path_factory.mktemp("models")
    for name, config in configs.items():
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(config)
        if name == "biased":
            torch.nn.init.normal_(model.lm_head.bias)
        model.save_pretrained(root / name)
    return {name: str(root / name) for name in configs}


def one_at_a_time(model, passages, tokens=slice(None)):
    """Each passage's signal, with no padding and no batch, under a softmax over `tokens`."""
    signals = []
    for x, y in zip(passages.x, passages.y, strict=True):
        y = y[y != -100]
        logits = model(x[None, : len(y)])[0]
        log_probs = logits[range(len(y)), y] - logits[:, tokens].logsumexp(1)
        signals.append(log_probs[-SPAN:].mean())
    return torch.stack(signals)


def test_a_uniform_model_has_the_log_of_its_vocabulary(passages):
    signal = read_span(torch.full((70, 8, TOKENS), 3.0), passages.y, span=SPAN)["signal"]
    assert torch.allclose(signal, torch.tensor(-math.log(TOKENS)))


def test_the_span_is_counted_from_the_true_length():
    logits = torch.tensor([1 / 2, 1 / 4, 1 / 8, 1 / 8]).log().expand(2, 4, 4)
    labels = torch.tensor([[3, 2, 1, 0], [1, 2, -100, -100]])
    found = read_span(logits, labels, span=2)
    assert found["signal"].neg().exp().tolist() == pytest.approx([8**0.5, 32**0.5])
    assert found["correct"].tolist() == [0.5, 0]
    with pytest.raises(UlibError, match="too few for a span of 3"):
        read_span(logits, labels, span=3)


@pytest.mark.parametrize("name", ["tiny", "gpt2", "llama"])
@torch.no_grad()
def test_padding_changes_no_signal(name, passages, request):
    source = name if name == "tiny" else request.getfixturevalue("folders")[name]
    model = LanguageModel(source, passages, whole=True).factory().eval()
    batched = read_span(model(passages.x), passages.y, span=SPAN)["signal"]
    assert torch.allclose(batched, one_at_a_time(model, passages), atol=1e-4)


@torch.no_grad()
def test_the_tiny_model_cannot_see_ahead(passages):
    model = LanguageModel("tiny", passages).factory()
    first, second = model(torch.tensor([[1, 2, 3], [1, 2, 4]]))
    assert torch.allclose(first[:2], second[:2], atol=1e-6)
    assert not torch.allclose(first[2], second[2], atol=1e-2)


@pytest.mark.parametrize("name", ["gpt2", "llama", "biased"])
@torch.no_grad()
def test_a_fresh_adapter_is_the_pretrained_model_on_fewer_tokens(name, folders, passages):
    frozen = LanguageModel(folders[name], passages, span=SPAN)
    data, whole = frozen.features(), LanguageModel(folders[name], passages, whole=True).factory().eval()
    kept = [int(token) for token in data.classes]
    assert kept == list(range(5, 30))
    signal = read_span(frozen.factory()(data.x), data.y, span=SPAN)["signal"]
    assert torch.allclose(signal, one_at_a_time(whole, passages, kept), atol=1e-4)
    stand_in, work = frozen.preview()
    assert stand_in.x.shape == data.x.shape
    assert work.jobs == 70


@pytest.mark.parametrize("whole", [False, True])
def test_a_fleet_memorises_under_a_lasting_key(whole, folders, passages):
    model, shadow = LanguageModel(folders["gpt2"], passages, span=SPAN, whole=whole), Shadow(0, np.arange(8))
    fleet = Fleet(model.features(), model.factory, TextRecipe(epochs=40, lr=0.03), batch_size=8)
    [found] = fleet.read([shadow], [None], np.arange(70), read=lambda *batch: read_span(*batch, span=SPAN))
    assert found.signal[0, :8].mean() > found.signal[0, 8:].mean() + 2
    assert fleet._key.durable
    if not whole:
        assert fleet._weights(shadow).keys() == {"inward.weight", "inward.bias", "outward.weight"}


@pytest.mark.slow
def test_another_process_finds_the_same_models(folders, passages):
    def keys():
        models = [LanguageModel(folders["gpt2"], passages, span=SPAN, whole=whole) for whole in (False, True)]
        return [Fleet(one.features(), one.factory, TextRecipe(epochs=1))._key.digest for one in models]

    script = "import pickle, sys; print(*pickle.load(sys.stdin.buffer)())"
    other = subprocess.run(
        [sys.executable, "-c", script],
        input=cloudpickle.dumps(keys),
        capture_output=True,
        check=True,
        env={**os.environ, "PYTHONHASHSEED": "1"},
    )
    assert other.stdout.decode().split() == keys()


def test_new_weights_under_an_old_name_are_run_again(folders, passages, tmp_path):
    from safetensors.torch import load_file, save_file

    folder = shutil.copytree(folders["gpt2"], tmp_path / "model")
    before = LanguageModel(str(folder), passages, span=SPAN).features().x
    weights = load_file(f"{folders['gpt2']}/model.safetensors")
    weights["transformer.ln_f.bias"] += 1
    save_file(weights, tmp_path / "new")
    (tmp_path / "new").replace(folder / "model.safetensors")
    assert torch.allclose(LanguageModel(str(folder), passages, span=SPAN).features().x, before + 1, atol=1e-5)


def test_unsuitable_models_are_refused(folders, passages):
    with pytest.raises(UlibError, match="Choose a causal language model"):
        LanguageModel(folders["masked"], passages, span=SPAN)
    with pytest.raises(UlibError, match="Set whole to true"):
        LanguageModel(folders["rescaled"], passages, span=SPAN)
    with pytest.raises(UlibError, match="at most 16 tokens"):
        LanguageModel(folders["gpt2"], Dataset("long", passages.x.repeat(1, 3), passages.y.repeat(1, 3)))
    with pytest.raises(UlibError, match="the same model"):
        LanguageModel(folders["gpt2"], Dataset("other", passages.x, passages.y + 100))
    with pytest.raises(UlibError, match="too few for a span of 7"):
        LanguageModel(folders["gpt2"], passages)


def test_pickles_and_a_models_own_code_are_never_run(folders, passages, tmp_path):
    folder = shutil.copytree(folders["gpt2"], tmp_path / "model")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(UlibError, match="no safetensors weights"):
        LanguageModel(str(folder), passages)
    (folder / "pytorch_model.bin").rename(folder / "model.safetensors")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    with pytest.raises(UlibError, match="needs no code of its own"):
        LanguageModel(str(folder), passages)
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
@torch.no_grad()
def test_a_hub_model_reads_english():
    pytest.importorskip("transformers")
    name = "EleutherAI/pythia-70m"
    try:
        passages = load_text("pydoc", model=name, passages=8, length=16)
    except UlibError as error:
        if "Cannot get the model" not in str(error):
            raise
        pytest.skip(f"needs the model hub: {error}")
    model = LanguageModel(name, passages, whole=True).factory().eval()
    signal = read_span(model(passages.x), passages.y)["signal"]
    assert signal.dtype == torch.float32
    assert -7 < signal.mean() < -1  # guessing gives −10.8, and seeing the answer 0
