"""Each Triton kernel against its PyTorch twin: in Triton's interpreter, and on a GPU if there is one."""

import warnings
from types import SimpleNamespace
from unittest.mock import Mock

import loky
import numpy as np
import pytest
import torch

from ulib.kernels import device, epsilon, kde, nearest

triton = pytest.importorskip("triton")


@pytest.fixture(scope="module")
def interpreter():
    """Triton chooses its interpreter on import, so that takes a process of its own."""

    def call(name, arguments):
        from ulib.kernels import fused

        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return getattr(fused, name)(*arguments)

    with loky.ProcessPoolExecutor(1, env={"TRITON_INTERPRET": "1"}) as process:
        yield lambda name, arguments: process.submit(call, name, arguments).result()


def on_gpu(name, arguments):
    moved = [one.cuda() if isinstance(one, torch.Tensor) else one for one in arguments]
    return getattr(device.fused_kernels(moved[0].device), name)(*moved).cpu()


no_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(params=["interpreter", pytest.param("cuda", marks=no_gpu)])
def through_triton(request, monkeypatch):
    """Call one of the product's functions as it is, and again as if its device had Triton."""
    run = on_gpu if request.param == "cuda" else request.getfixturevalue("interpreter")

    def both(module, kernel, function, *arguments, **options):
        fused = Mock(side_effect=lambda *tensors: run(kernel, tensors))
        expected = function(*arguments, **options)
        with monkeypatch.context() as patch:
            patch.setattr(module, "fused_kernels", lambda _: SimpleNamespace(**{kernel: fused}))
            found = function(*arguments, **options)
        assert fused.called
        return found, expected

    return both


def windows(rng, examples, queries, most, draw):
    count = rng.integers(2, most + 1, examples)
    count[0] = most
    return kde.Windows(draw((examples, most + 7)), rng.integers(8, size=(examples, queries)), count)


@pytest.mark.parametrize(("examples", "queries", "most"), [(1, 1, 2), (3, 33, 32), (4, 70, 75)])
@pytest.mark.parametrize("kind", ["smooth", "tied", "extreme"])
def test_kde(through_triton, examples, queries, most, kind):
    rng = np.random.default_rng(queries)

    def draw(shape):
        values = rng.normal(size=shape)
        return np.round(values / 2) if kind == "tied" else values

    asked = draw((examples, queries)) * (10.0 ** rng.integers(13, size=queries) if kind == "extreme" else 1)
    asked[:, 1:][rng.random((examples, queries - 1)) < 0.1] = np.nan
    top, bottom = (windows(rng, examples, queries, most, draw) for _ in range(2))
    found, expected = through_triton(kde, "window_log_density", kde.kde_log_ratio, asked, top, bottom)
    assert np.isfinite(found[~np.isnan(asked)]).all()
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("observations", "delta"), [(3, 1e-5), (16, 0), (45, 1e-5)])
def test_epsilon(through_triton, observations, delta):
    rng = np.random.default_rng(observations)
    first, second = rng.normal(size=(2, 8, observations))
    first[1], second[1] = first[1].round(), second[1].round()
    first[2] += 100
    first[3, 0], second[3, 0] = np.inf, -1e30
    first[4], second[4] = 1, 1
    first[5, 2:] = np.nan
    first[6], second[6] = 40 * first[6], 50 * second[6]
    found, expected = through_triton(epsilon, "best_ratio", epsilon.epsilon_sweep, first, second, delta=delta)
    assert ((expected > 0) & (expected < 50)).any() and expected[2] == 50
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(("points", "tests", "width"), [(1, 1, 1), (64, 64, 16), (65, 130, 17), (130, 3, 40)])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-12, 0), (1e15, 0), (1, 1e4)])
def test_nearest(through_triton, points, tests, width, scale, offset):
    rows = torch.randn(width, points + tests, generator=torch.Generator().manual_seed(0)).T * scale + offset
    found, expected = through_triton(nearest, "closest", nearest.nearest, rows[:points], rows[points:])
    torch.testing.assert_close(found, expected, rtol=1e-6, atol=0)


def test_nearest_takes_the_first_of_equal_tests(through_triton):
    corners = torch.tensor([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
    points = torch.cat([corners, torch.zeros(1, 2)])
    (distances, indices), _ = through_triton(
        nearest, "closest", nearest.nearest, points, corners.repeat(40, 1)
    )
    assert indices.tolist() == [0, 1, 2, 3, 0]
    assert distances.tolist() == pytest.approx([0, 0, 0, 0, 2**0.5])


@pytest.mark.parametrize(("capability", "ones"), [(80, False), (90, False), (90, True)])
@pytest.mark.parametrize(
    ("name", "types", "tile"),
    [
        ("kde_kernel", "*fp32 *fp32 *fp32 *i64 *i64 *fp32 i32 i32", "TILE"),
        ("epsilon_kernel", "*fp32 *fp32 *fp32 *fp32 i32 i32 i32 fp32 fp32", "TILE"),
        ("nearest_kernel", "*fp32 *fp32 *fp32 *i64 i32 i32 i32", "NEAREST_TILE"),
    ],
)
def test_compiles_for_ampere_and_hopper(name, types, tile, capability, ones, tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget

    from ulib.kernels import fused

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel = getattr(fused, name)
    signature = dict(zip(kernel.arg_names, [*types.split(), "constexpr"], strict=True))
    constants = {"tile": getattr(fused, tile)}
    if ones:  # at a launch, Triton turns each integer that equals 1 into a constant
        constants |= {argument: 1 for argument, kind in signature.items() if kind == "i32"}
    source = triton.compiler.ASTSource(kernel, signature | dict.fromkeys(constants, "constexpr"), constants)
    compiled = triton.compile(source, target=GPUTarget("cuda", capability, 32))
    assert f".target sm_{capability}" in compiled.asm["ptx"]
    assert compiled.asm["cubin"].startswith(b"\x7fELF")


def test_pytorch_stands_in_where_triton_cannot_run(monkeypatch):
    choose, gpu = device.fused_kernels.__wrapped__, torch.device("cuda")
    assert choose(torch.device("cpu")) is None
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    assert choose(gpu) is None
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setattr(device, "import_module", Mock(side_effect=RuntimeError("no C compiler")))
    with pytest.warns(UserWarning, match="no C compiler"):
        assert choose(gpu) is None
    monkeypatch.setattr(device, "find_spec", lambda _: None)
    assert choose(gpu) is None
