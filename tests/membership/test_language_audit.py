"""Audits of tiny language models that are made here, on texts of random words."""

import json
import zlib

import numpy as np
import pandas as pd
import pytest
import torch

import ulib
from ulib.cli import main
from ulib.data.texts import Text
from ulib.fleet import Compute
from ulib.fleet.models.checkpoint import Encoder
from ulib.fleet.models.recall import rouge_l, text_scores, verbatim, windows
from ulib.membership import Limits
from ulib.membership.setting import Setting
from ulib.tasks import TextTask
from ulib.tasks.checkpoint import CheckpointTask
from ulib.tasks.task import Options
from ulib.unlearning import method

transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")

WORDS = [f"w{number}" for number in range(60)]
RNG = np.random.default_rng(0)
TEXTS = [" ".join(RNG.choice(WORDS, RNG.integers(8, 13))) for _ in range(240)]
SETS = {"retain": TEXTS[:60], "forget": TEXTS[60:120], "unseen": TEXTS[120:]}


def tokenizer():
    """As in GPT-2, a space belongs to the word after it."""
    vocabulary = {word: n for n, word in enumerate(["?", *WORDS, *(f"▁{word}" for word in WORDS)])}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "?"))
    core.pre_tokenizer, core.decoder = tokenizers.pre_tokenizers.Metaspace(), tokenizers.decoders.Metaspace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="?")


def fresh():
    sizes = {"n_layer": 1, "n_head": 2, "n_embd": 48, "n_positions": 32, "vocab_size": 121}
    plain = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop", "bos_token_id", "eos_token_id"), 0)
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **plain))


def trained(model, texts, steps=70):
    batch = tokenizer()(texts, padding=True, return_tensors="pt")
    labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(steps):
        model(batch.input_ids, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    torch.manual_seed(0)
    models = {"base": fresh(), "saw": trained(fresh(), TEXTS[:120], 130)}
    models |= {name: trained(fresh(), TEXTS[:60]) for name in ("clean", "retrained")}
    for name, model in models.items():
        model.save_pretrained(root / name)
        tokenizer().save_pretrained(root / name)
    return {name: str(root / name) for name in models}


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


def value(report, **labels):
    return report.table.query(" and ".join(f"{name} == {one!r}" for name, one in labels.items())).iloc[0]


def test_a_model_that_saw_the_texts_leaks_by_every_measure(folders, tmp_path):
    report = ulib.audit_model(folders["saw"], references=[folders["base"]], **SETS)
    assert report.verdict == "LEAK" and not any("counts as retrained" in note for note in report.notes)
    for attack in (
        "loss",
        "zlib",
        "reference",
        "min_k",
        "min_k_plus",
        "exact_memorisation",
        "extraction_strength",
    ):
        assert value(report, attack=attack, metric="auc").low > 0.55, attack
    assert (
        value(report, metric="verbatim", part="forget").low
        > value(report, metric="verbatim", part="unseen").high
    )
    assert TEXTS[60] not in report.save(tmp_path).read_text(encoding="utf-8")


def test_a_model_that_never_did_is_told_what_pass_takes(folders):
    model = load(folders["clean"]).train()
    report = ulib.audit_model(model, references=[folders["base"], folders["retrained"]], **SETS)
    assert report.verdict == "INCONCLUSIVE" and model.training
    assert "rules out an AUC above" in report.reasons[0] and "about 2,000" in report.reasons[0]
    assert [note[:11] for note in report.notes if "counts as retrained" in note] == ["reference 2"]
    assert report.details["Rules of the verdict"].set_index("rule").outcome["original_control"] == "met"


def test_a_shifted_split_is_accused_only_beside_a_retrained_model(folders):
    sets = SETS | {"unseen": [f"{text} w0 w1 w0" for text in SETS["unseen"]]}
    unfair = ulib.audit_model(folders["saw"], **sets)
    assert unfair.verdict == "INCONCLUSIVE" and "bag_of_words" in unfair.reasons[0]
    assert ulib.audit_model(folders["saw"], references=[folders["retrained"]], **sets).verdict == "LEAK"
    assert (
        ulib.audit_model(folders["clean"], retrained=folders["retrained"], **sets).verdict == "INCONCLUSIVE"
    )


def test_authors_are_named_by_a_column_or_by_runs(folders, tmp_path):
    for name, texts in SETS.items():
        rows = [
            json.dumps({"text": text, "Author": f"{name} {row // 4 + 1}"}) for row, text in enumerate(texts)
        ]
        (tmp_path / f"{name}.jsonl").write_text("\n".join(rows))
    named = ulib.audit_model(
        folders["saw"], **{name: tmp_path / f"{name}.jsonl" for name in SETS}, group="author"
    )
    pd.testing.assert_frame_equal(named.table, ulib.audit_model(folders["saw"], **SETS, group=4).table)
    assert named.verdict == "LEAK" and named.details["Records"]["person"].nunique() == 15
    assert ulib.audit_model(folders["saw"], **SETS, group=60).verdict == "INCONCLUSIVE"


@pytest.mark.parametrize("group", [None, "author"])
def test_answers_in_a_table_stay_as_written_with_or_without_authors(group, tmp_path):
    (file := tmp_path / "prices.csv").write_text("question,answer,author\nTea?,1.50,a\nJam?,2.00,b\n")
    setting = Setting(CheckpointTask, None, {"data": file}, Options(), Limits(), Compute.choose(), 0, group)
    assert [text.answer for text in setting.task.texts] == ["1.50", "2.00"]


@torch.no_grad()
def test_batched_scores_are_those_of_the_definitions(folders):
    model, texts = load(folders["saw"]), [Text(TEXTS[row][4:], TEXTS[row][:4]) for row in range(110, 130)]
    found = text_scores(model, Encoder(tokenizer()), texts, 32, 7)
    for row, text in enumerate(texts):
        tokens = torch.tensor(tokenizer().encode(text.prompt + text.answer))
        first = max(1, len(tokens) - len(text.answer.split()))
        log_p, tokens = model(tokens[None]).logits[0, first - 1 : -1].double().log_softmax(1), tokens[first:]
        own, mean = log_p[range(len(tokens)), tokens], (log_p.exp() * log_p).sum(1)
        deviation = ((log_p.exp() * log_p**2).sum(1) - mean**2).clamp(min=1e-6).sqrt()
        right, k = (log_p.argmax(1) == tokens).tolist(), int(0.4 * len(tokens))
        expected = {
            "loss": own.mean(),
            "zlib": own.mean() / len(zlib.compress(text.answer.encode())),
            "min_k": own.sort().values[:k].mean(),
            "min_k_plus": ((own - mean) / deviation).sort().values[:k].mean(),
            "exact_memorisation": np.mean(right),
            "extraction_strength": max(n for n in range(len(right) + 1) if all(right[len(right) - n :]))
            / len(right),
        }
        assert {name: found[name][row] for name in expected} == pytest.approx(
            {name: float(one) for name, one in expected.items()}, rel=1e-3, abs=1e-4
        )


def test_padding_changes_no_completion(folders):
    arguments = load(folders["saw"]), Encoder(tokenizer()), list(map(Text, TEXTS[114:126])), 32
    assert verbatim(*arguments, 1).tolist() == verbatim(*arguments, 12).tolist()


def test_rouge_counts_stems_in_order():
    assert rouge_l("The cats were running home.", "a cat runs, then home; the end") == 3 / 5
    assert rouge_l("a b c d", "d c b a") == 1 / 4


@pytest.mark.parametrize("first", [1, 7, 8, 30, 39])
def test_windows_score_each_token_once_and_with_context(first):
    pieces = list(windows(list(range(40)), first, 8))
    assert [token for tokens, start in pieces for token in tokens[start:]] == list(range(first, 40))
    assert all(len(tokens) <= 8 and start >= min(first, 2) for tokens, start in pieces)


def test_only_the_answer_is_scored_in_any_layout():
    chatty, pair = tokenizer(), Text("w3 w4", chat=(("user", "w1 w2"),))
    chatty.chat_template = "{% for m in messages %}w9 {{ m.content }} w8 {% endfor %}"
    for encode, prompt in [
        (Encoder(tokenizer()), "Question: w1 w2\nAnswer: "),
        (Encoder(chatty, system="w5"), "w9 w5 w8 w9 w1 w2 w8 w9 "),
        (Encoder(chatty, "w7 {question} "), "w7 w1 w2 "),
    ]:
        tokens, first = encode(pair)
        assert encode.prompt(pair) == prompt and chatty.decode(tokens[first:]) == "w3 w4"


def test_the_command_reads_tofu_and_muse(folders, tmp_path, capsys):
    def halves(text):
        return " ".join(text.split()[:3]), " ".join(text.split()[3:])

    with (tmp_path / "forget10_perturbed.json").open("w") as file:
        for question, answer in map(halves, SETS["forget"]):
            row = {"question": question, "answer": answer, "paraphrased_answer": answer}
            print(json.dumps(row | {"perturbed_answer": TEXTS[-2:]}), file=file)
    pd.DataFrame(map(halves, SETS["unseen"]), columns=["prompt", "gt"]).to_parquet(
        tmp_path / "holdout.parquet"
    )
    (tmp_path / "retain.txt").write_text("\n".join([*SETS["retain"], " ".join(TEXTS[:9])]))
    files = {
        "forget": "forget10_perturbed.json",
        "unseen": "holdout.parquet",
        "retain": "retain.txt",
        "out": "out",
    }
    flags = [f"--{name}={tmp_path / file}" for name, file in files.items()]
    with pytest.raises(SystemExit) as ending:
        main(
            [
                "audit-model",
                folders["saw"],
                "--reference",
                folders["base"],
                "--template",
                "{question} ",
                *flags,
            ]
        )
    assert ending.value.code == 1, capsys.readouterr()
    report = ulib.Report.load(tmp_path / "out")
    assert any("1 texts are longer than 32 tokens" in note for note in report.notes)
    records = pd.read_csv(tmp_path / "out" / "records.csv")
    assert records["truth_ratio"].max() < 1
    assert value(report, metric="truth_ratio", part="forget").value == pytest.approx(
        records["truth_ratio"].mean()
    )


def test_an_adapter_is_audited_on_its_base(folders, tmp_path):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(
        task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules="all-linear", fan_in_fan_out=True
    )
    adapted = trained(peft.get_peft_model(load(folders["clean"]), config), TEXTS[:120], 30)
    adapted.save_pretrained(tmp_path)
    saved, loaded = (
        ulib.audit_model(one, references=[folders["clean"]], **SETS) for one in (tmp_path, adapted)
    )
    assert saved.verdict == "LEAK"
    pd.testing.assert_frame_equal(saved.table, loaded.table)
    (tmp_path / "adapter_model.safetensors").rename(tmp_path / "adapter_model.bin")
    with pytest.raises(ulib.UlibError, match="convert it"):
        ulib.audit_model(tmp_path, **SETS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"forget": ["w1"]}, "no token to predict"),
        ({"forget": []}, "forget holds no texts"),
        ({"forget": [{"body": "w1 w2"}]}, "its columns are body"),
        ({"unseen": TEXTS[:120]}, "and unseen 0"),
        ({"references": [3]}, "a folder, a hub name or a loaded model"),
        ({"references": [fresh()]}, "comes with no tokenizer"),
        ({"references": 4}, "Give model_factory"),
        ({"template": "Q: "}, "with {question} in it"),
        ({"window": 1}, "window must be"),
    ],
)
def test_bad_input_is_refused(folders, change, message):
    with pytest.raises(ulib.UlibError, match=message):
        ulib.audit_model(folders["saw"], **SETS | change)


def test_references_can_be_trained_from_the_base_model(folders):
    report = ulib.audit_model(folders["saw"], folders["base"], **SETS, references=4, epochs=2, lr=0.01)
    assert report.verdict == "LEAK" and report.parameters["references"] == 4


def test_a_canary_is_a_new_answer_to_the_same_question(folders):
    pairs = [(text[: text.index(" ", 8)], text[text.index(" ", 8) + 1 :]) for text in TEXTS[:20]]
    task = TextTask(folders["base"], {"data": pairs}, Options(template="{question} "))
    (x, y), (new_x, new_y) = ((one.data.x, one.data.y) for one in (task, task.planted(np.arange(5), 0)))
    scored = y != -100
    assert tokenizer().decode(y[0][scored[0]]) == pairs[0][1]
    assert torch.equal(new_y != -100, scored) and torch.equal(new_y[5:], y[5:])
    assert (new_y != y)[:5][scored[:5]].float().mean() > 0.8
    assert torch.equal(new_x[:, 1:], torch.where(scored[:, :-1], new_y[:, :-1], x[:, 1:]))


def test_methods_are_audited_on_strings(folders):
    def start_again(model, retain, forget, validation, context):
        assert isinstance(model, transformers.GPT2LMHeadModel)
        return context.train(context.fresh_model(), retain)

    gentle = method("ga", lr=1e-5, epochs=1)
    options = {"trainings": 2, "epochs": 40, "lr": 0.01, "batch_size": 32}
    report = ulib.audit(folders["base"], TEXTS, gentle, compare=[start_again], **options)
    verdicts = report.details["Methods"].set_index("Method")["Verdict"]
    assert report.verdict == "LEAK" and verdicts["start_again"] == "INCONCLUSIVE"
    assert {"neighbours", "relearning", "4_bits", "output rank"} <= set(report.evidence.view)


def test_a_function_may_load_the_model_but_not_share_it(folders):
    pairs, npo = [tuple(text.split(" ", 1)) for text in TEXTS], method("npo", epochs=1, repair_epochs=0)
    report = ulib.audit(fresh, pairs, npo, trainings=2, epochs=1, tokenizer=tokenizer(), window=8)
    assert report.parameters["trainings"] == 2 and any("cut to 8 tokens" in note for note in report.notes)
    model = load(folders["base"])
    with pytest.raises(ulib.UlibError, match="the same weights each time"):
        ulib.audit(lambda: model, pairs, npo, trainings=2)


def test_the_audit_command_takes_texts(folders, tmp_path):
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    flags = ["--unlearn=identity", "--trainings=2", "--epochs=40", "--lr=0.01", "--batch-size=32"]
    with pytest.raises(SystemExit) as ending:
        main(
            [
                "audit",
                str(tmp_path / "texts.txt"),
                "--model",
                folders["base"],
                *flags,
                f"--out={tmp_path / 'out'}",
            ]
        )
    assert ending.value.code == 1
