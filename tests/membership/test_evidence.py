from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import torch

from ulib.errors import UlibError
from ulib.membership import Evidence

FIXTURE = Path(__file__).parents[1] / "fixtures" / "evidence_format_1.npz"
HEADER = "model,example,role,original,unlearned"
MINIMAL = {"original": np.ones((2, 3)), "unlearned": np.ones((2, 3)), "role": np.zeros((2, 3), dtype=int)}


def table(tmp_path, *lines):
    (tmp_path / "evidence.csv").write_text("\n".join(lines), encoding="utf-8")
    return Evidence.load(tmp_path / "evidence.csv")


def test_format_1_still_opens_and_survives_saving(tmp_path):
    evidence = Evidence.load(FIXTURE)
    assert evidence.role.tolist() == [[0, 1, 2], [2, 0, -1]]
    assert (evidence.signal, evidence.unlearned[1, 1], evidence.example_id[2]) == ("logit", 3.5, "c")
    assert all(value is not None for value in list(asdict(evidence).values())[:12])
    np.testing.assert_equal(asdict(Evidence.load(evidence.save(tmp_path / "copy.npz"))), asdict(evidence))


def test_a_subset_keeps_every_array_aligned():
    part = Evidence.load(FIXTURE).subset(models=[1], examples=[False, True, True])
    assert part.retrained.tolist() == [[3, 4]]
    assert (part.example_id.tolist(), part.accuracy.tolist()) == (["b", "c"], [0.8])
    assert part.unlearned_probs.shape == (1, 2, 2)


def test_tensors_are_accepted():
    evidence = Evidence(**MINIMAL | {"original": torch.full((2, 3), 2.0, requires_grad=True).bfloat16()})
    assert evidence.original.sum() == 12


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"unlearned": np.ones((3, 2))}, r"unlearned must have the shape \[2 models, 3 examples\]"),
        ({"role": np.full((2, 3), 258)}, "role holds 258"),
        ({"role": np.ones((2, 3), dtype=bool)}, "role holds True"),
        ({"role": np.full((2, 3), "kept")}, "role holds 'kept'"),
        ({"unlearned": np.full((2, 3), np.nan)}, "NaN for model 0, example 0"),
        ({"original": [[1, 2, 3], [4]]}, "rectangular"),
        ({"accuracy": [91, 92]}, "fractions"),
        ({"original_probs": np.ones((2, 3, 1))}, "together"),
        ({"signal": "log_prob"}, "minus the loss"),
        ({"signal": "logits"}, "Did you mean 'logit'"),
    ],
)
def test_bad_arrays_are_named(changes, message):
    with pytest.raises(UlibError, match=message):
        replace(Evidence(**MINIMAL), **changes)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (MINIMAL | {"format": 2}, "Upgrade ulib"),
        (MINIMAL | {"example_id": np.array([{}, {}, {}])}, "pickle"),
        (MINIMAL | {"retrianed": np.ones((2, 3))}, "Did you mean 'retrained'"),
        ({"original": np.ones((2, 3))}, "no array 'unlearned'"),
    ],
)
def test_bad_archives_are_named(arrays, message, tmp_path):
    np.savez(tmp_path / "evidence.npz", **arrays)
    with pytest.raises(UlibError, match=message):
        Evidence.load(tmp_path / "evidence.npz")


def test_a_truncated_archive_is_named(tmp_path):
    (tmp_path / "cut.npz").write_bytes(FIXTURE.read_bytes()[:500])
    with pytest.raises(UlibError, match="Cannot read"):
        Evidence.load(tmp_path / "cut.npz")


def test_a_table_in_any_case_and_order(tmp_path):
    evidence = table(
        tmp_path,
        "Role;MODEL;Example;Original;Unlearned;Group;note",
        "Forget;m10;b;1,5;0,5;y;",
        "OUT;m2;b;2,5;-1,5;x;",
        "1;m2;a;3,5;;x;checked",
    )
    assert evidence.role.tolist() == [[1, 0], [-1, 2]]
    np.testing.assert_equal(evidence.unlearned, [[np.nan, -1.5], [np.nan, 0.5]])
    assert (evidence.example_id.tolist(), evidence.group.tolist()) == (["a", "b"], ["x", "y"])


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([HEADER, "0,0,out,1,1", "0,0,forget,2,2"], "row 2.*already have a row"),
        ([HEADER, "0,0,out,1,1", "0,1,in,2,2"], "row 2.*role is 'in'"),
        ([HEADER, "0,0,out,1,1", "0,1,forget,2,"], "row 2.*unlearned is empty"),
        ([HEADER, "0,0,out,1,1", ",1,forget,2,2"], "model is empty"),
        ([f"{HEADER},group", "0,0,out,1,1,a", "0,1,out,1,1,b"], "same group"),
        (["model,example,role,before,after", "0,0,out,1,1"], "no column 'original'"),
        ([HEADER, *(f"{i},{i},out,1,1" for i in range(6000))], "6,000 models by 6,000 examples"),
    ],
)
def test_bad_tables_are_named(lines, message, tmp_path):
    with pytest.raises(UlibError, match=message):
        table(tmp_path, *lines)
