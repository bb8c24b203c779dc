from dataclasses import replace

import numpy as np
import pytest
import torch

from ulib import UlibError
from ulib.data import Dataset
from ulib.fleet import Backbone, Fleet, Recipe, Shadow
from ulib.fleet.fingerprint import fingerprint

transformers = pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """A tiny convolutional model and a tiny Swin, saved with classifiers as the hub's are."""
    torch.manual_seed(0)
    configs = {
        "resnet": transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 12], depths=[1, 1]),
        "swin": transformers.SwinConfig(
            image_size=16, patch_size=2, embed_dim=6, depths=[1, 1], num_heads=[1, 1], window_size=2
        ),
    }
    root = tmp_path_factory.mktemp("models")
    for name, config in configs.items():
        transformers.AutoModelForImageClassification.from_config(config).save_pretrained(root / name)
    return {name: str(root / name) for name in configs}


@pytest.fixture(scope="module")
def images():
    x = torch.randint(256, (40, 3, 16, 16), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    return Dataset("noise", x, torch.arange(40) % 2, ("even", "odd"))


@pytest.mark.parametrize("name", ["resnet", "swin"])
def test_features_are_the_models_own_pooled_output_standardised(folders, images, name):
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    body = transformers.AutoModel.from_pretrained(folders[name])
    pooled = body((images.x / 255 - mean) / deviation).pooler_output.flatten(1).detach()
    expected = (pooled - pooled.mean(1, True)) / (pooled.var(1, keepdim=True, correction=0) + 1e-5).sqrt()
    features = Backbone(folders[name]).features(images)
    torch.testing.assert_close(features.x, expected, atol=1e-4, rtol=0)
    assert torch.equal(features.y, images.y)


def test_no_image_changes_the_features_of_another(folders, images):
    backbone, changed = Backbone(folders["resnet"]), images.x.clone()
    changed[1:] = 0
    before, after = (backbone.features(data).x for data in (images, replace(images, x=changed)))
    torch.testing.assert_close(before[0], after[0])
    assert not torch.allclose(before[1], after[1])


def test_features_are_computed_once(folders, images, empty_cache, monkeypatch):
    first = Backbone(folders["resnet"]).features(images)
    monkeypatch.setattr("ulib.fleet.caching.Cache.put", lambda *_: pytest.fail("computed again"))
    assert torch.equal(Backbone(folders["resnet"]).features(images).x, first.x)


def test_small_grey_images_are_scaled_and_a_preview_has_the_right_size(folders, images):
    grey, backbone = replace(images, x=images.x[:, :1, :5, :5]), Backbone(folders["swin"])
    stand_in, work = backbone.preview(grey)
    assert stand_in.x.shape == backbone.features(grey).x.shape == (40, 12)
    assert work.jobs == 40


def test_fine_tuning_moves_the_whole_copy_and_never_the_backbone(folders, images):
    factory = Backbone(folders["swin"]).factory(images)
    start = factory()[0].state_dict()
    tuned = Fleet(images, factory, Recipe(epochs=1), batch_size=20).model(Shadow(0, np.arange(40)))
    assert tuned(images.inputs()).shape == (40, 2)
    assert all(not torch.equal(weight, start[name]) for name, weight in tuned[0].named_parameters())
    assert all(torch.equal(weight, start[name]) for name, weight in factory()[0].state_dict().items())
    assert fingerprint(factory()).durable


def test_pickled_weights_are_refused(folders, tmp_path):
    body = transformers.AutoModel.from_pretrained(folders["resnet"])
    body.config.save_pretrained(tmp_path)
    torch.save(body.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(UlibError, match="safetensors"):
        Backbone(str(tmp_path))


def test_a_text_model_and_a_table_are_refused(folders, images, tmp_path):
    config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=4, vocab_size=8, n_positions=4)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    with pytest.raises(UlibError, match="does not take images"):
        Backbone(str(tmp_path))
    with pytest.raises(UlibError, match="grey or RGB"):
        Backbone(folders["resnet"]).features(replace(images, x=images.x.flatten(1)))
