"""Training on CUDA. What a CPU can stand in for runs everywhere; the rest skips without a device."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader

import ulib
from ulib.data import Dataset
from ulib.fleet import Compute, Fleet, Loader, MuonRecipe, Recipe, Shadow, model_factory, stack, training
from ulib.fleet import fleet as fleet_module
from ulib.fleet.models.vision import ChannelsLast
from ulib.fleet.networks import NetworkTrainer
from ulib.fleet.outputs import read_classifier
from ulib.fleet.seeds import seeded
from ulib.unlearning import catalogue, method

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
pytestmark = pytest.mark.usefixtures("empty_cache")

LABELS = torch.arange(240) % 3
NOISE = torch.randint(128, (240, 3, 16, 16), generator=torch.Generator().manual_seed(0))
# Each class is brighter in one colour.
DATA = Dataset("tints", (NOISE + 100 * torch.eye(3)[LABELS][..., None, None]).byte(), LABELS, tuple("rgb"))
SHADOWS = [Shadow(seed, np.arange(seed, 96 + seed), (np.arange(110, 142),)) for seed in range(4)]
TEST = np.arange(180, 240)
RECIPE = Recipe(epochs=15, lr=0.02)  # enough steps for batch norm to settle
CNN = model_factory("cnn", DATA, width=8)


def make(device, factory=CNN, train=RECIPE, **options):
    compute = Compute(device, 1, None)
    return Fleet(
        DATA, factory, train, validation=np.arange(150, 180), batch_size=32, compute=compute, **options
    )


class Watch(TorchDispatchMode):
    """Records the convolutions, and the calls that would make the host wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.convolutions, self.waits = set(), 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if function is torch.ops.aten.convolution.default:
            x, groups = arguments[0], arguments[-1]
            self.convolutions.add((x.device.type, x.dtype, x.stride(1) == 1, groups))
        self.waits += function in (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.nonzero.default)
        return function(*arguments, **options or {})


@pytest.fixture
def bfloat16(monkeypatch):
    """Any device can emulate it."""
    monkeypatch.setattr(training, "has_bfloat16", lambda _: True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_a_stack_learns_in_bfloat16_and_channels_last_without_reading_back(device, bfloat16, monkeypatch):
    monkeypatch.setattr(ChannelsLast, "cpu_bfloat16", True, raising=False)
    trainer = NetworkTrainer(DATA, CNN, RECIPE, 32, True, device).resident()
    model, loader = trainer.build(range(4)), trainer.examples([one.retain for one in SHADOWS], range(4))
    with Watch() as watch:
        RECIPE(model, loader)
    assert watch.convolutions == {(device, torch.bfloat16, True, 4)}
    assert watch.waits == 0
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}
    x, y = next(iter(trainer.examples([TEST] * 4, range(4), training=False)))
    assert (model.eval()(x).argmax(1) == y).float().mean() > 0.9


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_a_users_model_trains_in_its_own_precision_unless_it_asks(device, bfloat16):
    years = 2015 + torch.arange(256, device=device) % 9
    data, accuracy = Dataset("years", years[:, None].float(), (years > 2016).long(), ("old", "new")), {}
    for asks in (False, True):
        with seeded(0):
            model = nn.Sequential(nn.Linear(1, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2)).to(device)
        if asks:
            setattr(model, "cpu_bfloat16" if device == "cpu" else "mixed_precision", True)
        Recipe(epochs=100, weight_decay=0)(model, Loader.over(data, np.arange(256), batch_size=256))
        accuracy[asks] = (model.eval()(data.x).argmax(1) == data.y).float().mean()
    assert accuracy[False] == 1 and accuracy[True] < 0.9  # in bfloat16, 2015 to 2020 are one number


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(48, 8, batch_first=True), nn.Linear(8, 3)

    def forward(self, x):
        if torch.is_grad_enabled() and not self.training:
            assert not torch.backends.cudnn.enabled, "cuDNN cannot differentiate this"
        return self.head(self.lstm(x.transpose(1, 2).flatten(2))[0][:, -1])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("name", ["ssd", "salun"])
def test_saliency_of_a_recurrent_model(name, device):
    [reading] = make(device, Recurrent, Recipe(epochs=1)).read(SHADOWS[:1], [method(name)], TEST)
    assert np.isfinite(reading.signal).all()
    assert torch.backends.cudnn.enabled


@needs_cuda
@pytest.mark.parametrize("options", [{"pin_memory": True}, {"num_workers": 1}])
def test_a_users_own_dataloader_works(options):
    seen = []

    def own(model, retain, forget, validation):
        seen.extend(DataLoader(forget.dataset, batch_size=32, **options))

    make("cuda").read(SHADOWS[:1], [method(own)], TEST)
    torch.testing.assert_close(seen[0][0], DATA.inputs(SHADOWS[0].requests[0]))
    assert torch.equal(seen[0][1], DATA.y[SHADOWS[0].requests[0]])


def test_the_stack_is_sized_to_free_memory():
    gpu, frees = torch.device("cuda"), (2**20, 2**29, 2**30, 2**37)
    sizes = [stack.stack_size(CNN(), 4 * 128 * 3 * 16 * 16, gpu, free) for free in frees]
    assert 1 == sizes[0] < sizes[1] < sizes[2] < sizes[3] == 96


@needs_cuda
@pytest.mark.filterwarnings("error:These models are not kept")
@pytest.mark.parametrize("factory", [CNN, Recurrent, model_factory("resnet18", DATA, width=4)])
def test_a_rehearsal_is_repeatable(factory):
    def train(model, loader):
        return Recipe(epochs=2, lr=0.01)(model, loader)

    assert make("cuda", factory, train)._key == make("cuda", factory, train)._key


@needs_cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_signals_are_those_of_the_same_weights_on_the_cpu(dtype):
    def factory():
        layers = nn.Conv2d(3, 64, 3), nn.Tanh(), nn.Conv2d(64, 64, 3), nn.Flatten(), nn.Linear(64 * 144, 3)
        return nn.Sequential(*layers).to(dtype)

    data = Dataset("tints", DATA.inputs().to(dtype), DATA.y, DATA.classes)
    fleet = Fleet(data, factory, Recipe(epochs=2, lr=0.002), compute=Compute("cuda", 1, None))
    signal = fleet.read(SHADOWS[:1], [None], TEST)[0].signal[0]
    logits = fleet.model(SHADOWS[0]).cpu().double()(data.x[TEST].double()).detach()
    np.testing.assert_allclose(signal, read_classifier(logits, data.y[TEST])["signal"], atol=2e-5, rtol=2e-5)


@needs_cuda
def test_no_step_synchronises():
    trainer = NetworkTrainer(DATA, CNN, RECIPE, 32, True, "cuda").resident()
    model, loader = trainer.build(range(4)), trainer.examples([one.retain for one in SHADOWS], range(4))
    torch.cuda.set_sync_debug_mode("error")
    try:
        RECIPE(model, loader)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(weight.is_cuda and weight.isfinite().all() for weight in model.parameters())


@needs_cuda
@pytest.mark.parametrize("name", catalogue.CLASSIFIER)
def test_each_method_is_as_accurate_as_on_the_cpu(name):
    assert make("cuda").stack > 1
    gpu, cpu = (make(device).read(SHADOWS, [method(name)], TEST)[0] for device in ("cuda", "cpu"))
    assert np.isfinite(gpu.signal).all()
    assert gpu.correct.mean() == pytest.approx(cpu.correct.mean(), abs=0.15)


@needs_cuda
def test_every_view_runs_on_the_gpu():
    report = ulib.audit(CNN, DATA, "finetune", trainings=2, train=RECIPE, device="cuda")
    assert not any("not run" in note for note in report.notes) and "4_bits" in report.evidence.view


@needs_cuda
def test_a_rerun_is_bitwise_equal(monkeypatch, tmp_path):
    runs = []
    for name in "ab":
        monkeypatch.setenv("ULIB_CACHE", str(tmp_path / name))
        runs.append(make("cuda", stack=4).read(SHADOWS, [method("finetune")], TEST)[0].signal)
    np.testing.assert_array_equal(*runs)


@needs_cuda
def test_a_stack_that_runs_out_of_memory_is_halved(monkeypatch):
    fleet, train, sizes = make("cuda", stack=4), fleet_module.train_originals, []

    def greedy(trainer, shadows):
        sizes.append(len(shadows))
        torch.empty(2**45 * (len(shadows) > 2), dtype=torch.uint8, device="cuda")
        return train(trainer, shadows)

    monkeypatch.setattr(fleet_module, "train_originals", greedy)
    assert fleet.read(SHADOWS, [None], TEST)[0].correct.mean() > 0.9
    assert sizes == [4, 2, 2]


@needs_cuda
def test_the_fast_cnn_trains_on_the_device():
    fleet = make("cuda", model_factory("fast_cnn", DATA, width=12), MuonRecipe(epochs=10), augment=True)
    [read] = fleet.read(SHADOWS[:2], [None], TEST)
    assert read.correct.mean() > 0.9
