"""A saved model loads as the very model that was saved, or is refused with the cause."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from ulib import UlibError
from ulib.fleet.models.checkpoint import causal_model, check_causal, check_saved

peft = pytest.importorskip("peft")
TOKENS = torch.tensor([[3, 4, 5, 6]])


@pytest.fixture
def base(make_llama, tmp_path):
    make_llama().save_pretrained(tmp_path / "base")
    return tmp_path / "base"


@pytest.fixture
def adapt(transformers, base, tmp_path):
    """Saves an adapter with random weights, and returns it with its folder."""

    def make(config=None, added_tokens=0):
        model = transformers.AutoModelForCausalLM.from_pretrained(base)
        if added_tokens:
            model.resize_token_embeddings(model.config.vocab_size + added_tokens, mean_resizing=False)
        model = peft.get_peft_model(model, config or peft.LoraConfig(target_modules="all-linear"))
        for weight in model.parameters():
            if weight.requires_grad:
                torch.nn.init.normal_(weight, std=0.3)
        model.save_pretrained(tmp_path / "adapter")
        return model.eval(), tmp_path / "adapter"

    return make


def rewrite(file, change):
    save_file(change(load_file(file)), file, {"format": "pt"})


def edit(file, **settings):
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


def compiled(weights):
    return {f"_orig_mod.{name}": weight for name, weight in weights.items()}


def without(part):
    return lambda weights: {name: weight for name, weight in weights.items() if part not in name}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (compiled, r"lacks the weights lm_head\.weight.*no place for the weights _orig_mod"),
        (without("lm_head"), r"lacks the weights lm_head\.weight\. "),
        (lambda weights: weights | {"model.layers.1.mlp.up_proj.weight": torch.ones(2)}, r"layers\.1\.mlp"),
        (lambda weights: weights | {"model.norm.weight": torch.ones(2)}, r"norm\.weight have other shapes"),
    ],
)
def test_a_checkpoint_that_does_not_load_whole_is_refused_by_name(base, change, named):
    rewrite(base / "model.safetensors", change)
    with pytest.raises(UlibError, match=named):
        causal_model(base)


@torch.no_grad()
def test_shards_and_tied_weights_are_not_missing_weights(make_llama, tmp_path):
    model = make_llama(tie_word_embeddings=True)
    model.save_pretrained(tmp_path, max_shard_size="4KB")
    assert torch.equal(causal_model(tmp_path)(TOKENS).logits, model(TOKENS).logits)


SOFT = {"task_type": "CAUSAL_LM", "num_virtual_tokens": 3}


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
@pytest.mark.parametrize(
    ("config", "added_tokens"),
    [
        (peft.LoraConfig(target_modules="all-linear", use_dora=True), 0),
        (peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear"), 1),
        (peft.LoraConfig(modules_to_save=["embed_tokens", "lm_head"]), 8),
        (peft.LoraConfig(target_modules=["embed_tokens", "lm_head"]), 2),
        (peft.LoraConfig(trainable_token_indices=[4, 5]), 0),
        (peft.LoraConfig(trainable_token_indices=[122, 123]), 2),
        (peft.IA3Config(), 0),
        (peft.PromptTuningConfig(**SOFT), 0),
        (peft.PrefixTuningConfig(**SOFT), 0),
        (peft.PromptEncoderConfig(**SOFT), 0),
    ],
)
def test_an_adapter_gives_the_outputs_that_it_gave_before_saving(adapt, config, added_tokens):
    saved, folder = adapt(config, added_tokens)
    loaded = causal_model(folder).eval()
    torch.testing.assert_close(loaded(TOKENS).logits, saved(TOKENS).logits)
    assert loaded(TOKENS).logits.requires_grad


@pytest.mark.parametrize("change", [compiled, without("q_proj.lora_B")])
def test_an_adapter_that_does_not_load_whole_is_refused_by_name(adapt, change):
    _, folder = adapt()
    rewrite(folder / "adapter_model.safetensors", change)
    with pytest.raises(UlibError, match=r"does not load completely.*lacks the weights .*_proj\.lora_B"):
        causal_model(folder)


def test_a_folder_that_could_mean_two_models_is_refused(adapt, base, make_llama, tmp_path):
    _, folder = adapt()
    make_llama().save_pretrained(folder)
    with pytest.raises(UlibError, match="both an adapter and a whole model"):
        check_saved(folder)
    make_llama().save_pretrained(tmp_path / "shards", max_shard_size="4KB")
    shutil.copy(base / "model.safetensors", tmp_path / "shards")
    with pytest.raises(UlibError, match="two sets of weights"):
        check_saved(tmp_path / "shards")


def test_a_trainers_folder_is_refused_with_its_checkpoints(base, tmp_path):
    for step in (100, 200):
        shutil.copytree(base, tmp_path / "run" / f"checkpoint-{step}")
    with pytest.raises(UlibError, match="checkpoint-100, checkpoint-200"):
        check_saved(tmp_path / "run")


def test_pickled_weights_are_told_how_to_be_converted(adapt, base):
    _, folder = adapt()
    (folder / "adapter_model.safetensors").rename(folder / "adapter_model.bin")
    (base / "model.safetensors").rename(base / "pytorch_model.bin")
    for one in (folder, base):
        with pytest.raises(UlibError, match=r"convert it.*save_pretrained"):
            check_saved(one)


def test_a_base_that_has_moved_is_named(adapt, base):
    _, folder = adapt()
    moved = base.rename(base.with_name("moved"))
    with pytest.raises(UlibError, match=r"was trained on .*base.*base_model_name_or_path"):
        check_saved(folder)
    edit(folder / "adapter_config.json", base_model_name_or_path=str(moved))
    assert isinstance(causal_model(folder), peft.PeftModel)


def test_a_truncated_file_is_named(adapt, base):
    _, folder = adapt()
    for file in (folder / "adapter_model.safetensors", base / "model.safetensors"):
        file.write_bytes(file.read_bytes()[:-10])
        with pytest.raises(UlibError, match=f"{file.name} is cut short"):
            check_saved(file.parent)


def test_an_encoder_decoder_model_is_refused_saved_or_loaded(transformers, tmp_path):
    layers = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    model = transformers.BartForConditionalGeneration(
        transformers.BartConfig(vocab_size=9, d_model=16, **layers)
    )
    model.save_pretrained(tmp_path)
    with pytest.raises(UlibError, match="encoder-decoder"):
        causal_model(tmp_path)
    with pytest.raises(UlibError, match="encoder-decoder"):
        check_causal(model.eval(), "The model")


def test_no_kernel_is_taken_from_the_hub(base, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    edit(base / "config.json", attn_implementation="kernels-community/flash-attn2")
    model = causal_model(base)
    assert not model.use_kernels and model.config._attn_implementation == "sdpa"
    edit(base / "config.json", quantization_config={"quant_method": "fp8"})
    with pytest.raises(UlibError, match="is quantised"):
        causal_model(base)
