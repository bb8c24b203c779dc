"""`ulib.audit_model` on tiny language models."""

import copy
import json
from unittest import mock

import pandas as pd
import pytest
import torch

import ulib
from ulib.cli import main
from ulib.fleet.models.checkpoint import causal_model
from ulib.tasks import TextTask, views

MEASURES = ["loss", "zlib", "reference", "min_k", "min_k_plus", "exact_memorisation", "extraction_strength"]


def outcomes(report):
    return {rule.rule: rule.outcome for rule in report.rules}


def value(report, **labels):
    return report.table.query(" and ".join(f"{name} == {one!r}" for name, one in labels.items())).iloc[0]


def test_a_model_that_saw_the_texts_leaks_by_every_measure(folders, sets, tmp_path):
    report = ulib.audit_model(folders["saw"], references=[folders["base"]], **sets)
    assert report.verdict == "LEAK" and "retrained_gap" not in outcomes(report)
    assert {name: outcomes(report)[name] for name in views.ALTERED_COPIES} == dict.fromkeys(
        views.ALTERED_COPIES, "failed"
    )
    assert [name for name in MEASURES if value(report, attack=name, metric="auc").low <= 0.55] == []
    assert report.details["Records"]["flagged"].mean() > 0.5
    forgotten, unseen = (value(report, metric="verbatim", part=part) for part in ("forget", "unseen"))
    assert forgotten.low > unseen.high
    report.save(tmp_path)
    assert not any(sets["forget"][0].encode() in file.read_bytes() for file in tmp_path.glob("*.*"))


def test_a_model_that_never_did_is_told_what_pass_takes_and_is_left_as_it_was(folders, sets):
    model = causal_model(folders["clean"]).train()
    weights = copy.deepcopy(model.state_dict())
    report = ulib.audit_model(model, references=[folders["base"], folders["retrained"]], **sets)
    assert report.verdict == "INCONCLUSIVE" and "failed" not in outcomes(report).values()
    assert "about 1,500 listed" in report.next_steps[0]
    assert [note[:11] for note in report.notes if "counts as retrained" in note] == ["Reference 2"]
    assert outcomes(report)["original_control"] == outcomes(report)["retention"] == "met"
    assert model.training
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)


def test_a_base_model_that_shares_one_text_with_retain_is_not_taken_as_retrained(
    folders, sets, make_gpt, make_tokenizer, fine_tune
):
    torch.manual_seed(0)
    base = fine_tune(make_gpt(), sets["retain"][:1], steps=20)
    options = {"references": [base], "retrained": folders["retrained"], "tokenizer": make_tokenizer()}
    report = ulib.audit_model(folders["clean"], **sets, **options)
    assert not any("counts as retrained" in note for note in report.notes)


def test_a_base_model_in_place_of_the_unlearned_one_has_lost_what_it_should_retain(folders, sets):
    report = ulib.audit_model(folders["base"], references=[folders["base"]], before=folders["saw"], **sets)
    assert report.verdict == "INCONCLUSIVE" and outcomes(report)["retention"] == "failed"


def test_a_shifted_split_is_accused_only_beside_a_retrained_model(folders, sets):
    shifted = sets | {"unseen": [f"{text} w0 w1 w0" for text in sets["unseen"]]}
    alone = ulib.audit_model(folders["saw"], **shifted)
    assert alone.verdict == "INCONCLUSIVE" and outcomes(alone)["blind_guard"] == "failed"
    assert ulib.audit_model(folders["saw"], references=[folders["retrained"]], **shifted).verdict == "LEAK"
    clean = ulib.audit_model(folders["clean"], retrained=folders["retrained"], **shifted)
    assert clean.verdict == "INCONCLUSIVE" and "`retrained`" not in " ".join(clean.next_steps)
    assert "of that on the retrained one" in clean.summary and str(clean).count("too short for PASS") == 1


def test_authors_are_named_by_a_column_or_by_runs(folders, sets, tmp_path):
    files = {name: tmp_path / f"{name}.jsonl" for name in sets}
    for name, texts in sets.items():
        rows = [{"text": text, "Author": f"{name} {row // 4 + 1}"} for row, text in enumerate(texts)]
        files[name].write_text("\n".join(map(json.dumps, rows)))
    named = ulib.audit_model(folders["saw"], **files, group="author")
    pd.testing.assert_frame_equal(named.table, ulib.audit_model(folders["saw"], **sets, group=4).table)
    assert named.verdict == "LEAK" and named.details["Records"]["person"].nunique() == 15
    assert ulib.audit_model(folders["saw"], **sets, group=60).verdict == "INCONCLUSIVE"


def test_texts_with_nothing_to_score_are_left_out_and_counted(folders, sets):
    report = ulib.audit_model(folders["saw"], **sets | {"forget": [*sets["forget"], "", "w7"]})
    records = report.details["Records"]
    assert report.verdict == "LEAK" and sorted(records.loc[records["p"].isna(), "record"]) == [60, 61]
    assert sum("nothing" in note and "left out" in note for note in report.notes) == 2


def test_the_command_reads_tofu_and_muse(folders, sets, texts, tmp_path, capsys):
    def halves(text):
        return " ".join(text.split()[:3]), " ".join(text.split()[3:])

    files = {"forget": "forget10_perturbed.json", "unseen": "holdout.parquet", "retain": "retain.txt"}
    files = {name: tmp_path / file for name, file in files.items()}
    with files["forget"].open("w") as file:
        for question, answer in map(halves, sets["forget"]):
            row = {"question": question, "answer": answer, "paraphrased_answer": answer}
            print(json.dumps(row | {"perturbed_answer": texts[-2:]}), file=file)
    pd.DataFrame(map(halves, sets["unseen"]), columns=["prompt", "gt"]).to_parquet(files["unseen"])
    files["retain"].write_text("\n".join([*sets["retain"], " ".join(texts[:9])]))
    flags = [f"--{name}={file}" for name, file in (files | {"out": tmp_path / "out"}).items()]
    with pytest.raises(SystemExit) as ending:
        main(
            ["audit-model", folders["saw"], "--reference", folders["base"], "--template={question} ", *flags]
        )
    assert ending.value.code == 1, capsys.readouterr()
    report = ulib.Report.load(tmp_path / "out")
    assert any("than 32 tokens" in note for note in report.notes)
    ratios = pd.read_csv(tmp_path / "out" / "records.csv")["truth_ratio"]
    assert ratios.max() < 1
    assert value(report, metric="truth_ratio", part="forget").value == pytest.approx(ratios.mean())


def test_an_adapter_is_audited_on_its_base(folders, sets, fine_tune, tmp_path):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(
        task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules="all-linear", fan_in_fan_out=True
    )
    adapted = peft.get_peft_model(causal_model(folders["clean"]), config)
    fine_tune(adapted, sets["retain"] + sets["forget"], steps=30).save_pretrained(tmp_path)
    saved, loaded = (
        ulib.audit_model(one, references=[folders["clean"]], **sets) for one in (tmp_path, adapted)
    )
    assert saved.verdict == "LEAK"
    pd.testing.assert_frame_equal(saved.table, loaded.table)


@pytest.mark.parametrize("kind", ["PromptTuningConfig", "PrefixTuningConfig"])
def test_a_soft_prompt_is_audited_with_its_views(kind, folders, sets, tmp_path):
    peft = pytest.importorskip("peft")
    config = getattr(peft, kind)(task_type="CAUSAL_LM", num_virtual_tokens=2)
    peft.get_peft_model(causal_model(folders["saw"]), config).save_pretrained(tmp_path)
    report = ulib.audit_model(tmp_path, **{name: texts[:20] for name, texts in sets.items()})
    assert set(views.ALTERED_COPIES) <= outcomes(report).keys()


def test_running_out_of_memory_in_a_view_stops_the_audit(folders, sets):
    def greedy(*_):
        if torch.is_grad_enabled():
            torch.empty(2**58, dtype=torch.uint8)

    model = causal_model(folders["clean"])
    model.register_forward_pre_hook(greedy)
    with pytest.raises(RuntimeError, match="memory"):
        ulib.audit_model(model, **sets)


@pytest.mark.parametrize(("seconds", "said"), [(0.001, ""), (1.0, "takes about 25 min")])
def test_a_long_audit_says_how_long_before_it_reads_a_model(
    seconds, said, folders, sets, monkeypatch, capsys
):
    monkeypatch.setattr(TextTask, "seconds_a_text", lambda *_: seconds)
    monkeypatch.setattr(TextTask, "read_model", mock.Mock(side_effect=InterruptedError))
    with pytest.raises(InterruptedError):
        ulib.audit_model(folders["saw"], **sets)
    printed = capsys.readouterr().err
    assert said in printed and bool(printed) == bool(said)


def test_references_can_be_trained_from_the_base_model(folders, sets):
    report = ulib.audit_model(folders["saw"], folders["base"], **sets, references=4, epochs=2, lr=0.01)
    assert report.verdict == "LEAK" and report.parameters["references"] == 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"forget": ["w1"]}, "No example in forget can be scored"),
        ({"forget": []}, "forget holds no texts"),
        ({"forget": [{"body": "w1 w2"}]}, "its columns are body"),
        ({"retain": ["w1 w2", "w3 w4"], "unseen": ["w1 w2"] * 30}, "and unseen 0"),
        ({"references": [3]}, "a folder, a hub name or a loaded model"),
        ({"references": [torch.nn.Identity()]}, "comes with no tokenizer"),
        ({"references": 4}, "Give model_factory"),
        ({"template": "Q: "}, "with {question} in it"),
        ({"window": 1}, "window must be"),
    ],
)
def test_bad_input_is_refused(folders, sets, change, message):
    with pytest.raises(ulib.UlibError, match=message):
        ulib.audit_model(folders["saw"], **sets | change)
