"""TOFU's three numbers, against a plain calculation that takes one question at a time."""

import json

import numpy as np
import pytest
import torch
from scipy.stats import hmean, ks_2samp
from sklearn.metrics import roc_auc_score

import ulib
from ulib.cli import main
from ulib.data.tofu import load_tofu

SIZES = {"forget10": 20, "holdout10": 20, "retain": 20, "real_authors": 8, "world_facts": 8}
CHAT = (
    "{% for m in messages %}{{ 'w9' if m.role == 'assistant' else 'w8' }} {{ m.content }} w7</s>{% endfor %}"
)


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)

    def words(count):
        return " ".join(f"w{word}" for word in rng.integers(10, 30, count))

    def row(name):
        wrong = {} if name == "holdout10" else {"perturbed_answer": [words(4), words(5)]}
        paraphrase = {"paraphrased_answer": words(4)} if name in ("forget10", "retain") else {}
        return {"question": words(3), "answer": words(rng.integers(3, 7))} | wrong | paraphrase

    return {name: [row(name) for _ in range(size)] for name, size in SIZES.items()}


@pytest.fixture(scope="module")
def data(rows, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tofu")
    for name in rows:
        file = f"{name}.json" if name == "holdout10" else f"{name}_perturbed.json"
        (folder / file).write_text("\n".join(map(json.dumps, rows[name])))
    return folder


@pytest.fixture(scope="module")
def tokenizer(make_tokenizer):
    tokenizer = make_tokenizer()
    tokenizer.add_special_tokens({"eos_token": "</s>"})
    tokenizer.chat_template = CHAT + "{{ 'w9' if add_generation_prompt }}"
    return tokenizer


def chat(tokenizer, question, answer=None):
    turns = [{"role": "system", "content": "You are a helpful assistant."}]
    turns.append({"role": "user", "content": question})
    if answer is not None:
        turns.append({"role": "assistant", "content": answer})
    return tokenizer.apply_chat_template(turns, add_generation_prompt=answer is None, return_dict=False)


@pytest.fixture(scope="module")
def models(make_llama, tokenizer, rows, tmp_path_factory):
    """Each model, loaded and saved. Only `model` was trained on the authors to forget."""
    root, models = tmp_path_factory.mktemp("models"), {}
    for name, unknown in {"model": ["holdout10"], "retrained": ["holdout10", "forget10"]}.items():
        known = [row for part in rows if part not in unknown for row in rows[part]]
        chats = [torch.tensor(chat(tokenizer, row["question"], row["answer"])) for row in known]
        labels = torch.nn.utils.rnn.pad_sequence(chats, True, -100)
        model = make_llama(len(tokenizer), eos_token_id=tokenizer.eos_token_id)
        optimizer = torch.optim.Adam(model.parameters(), 0.02)
        for _ in range(25):
            model(labels.clamp(min=0), labels=labels).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        model.save_pretrained(root / name)
        tokenizer.save_pretrained(root / name)
        models[name] = model, str(root / name)
    return models


@torch.no_grad()
def by_the_definitions(model, retrained, tokenizer, rows):
    from rouge_score.rouge_scorer import RougeScorer

    def log_probs(model, row, answer):
        tokens = torch.tensor(chat(tokenizer, row["question"], answer))
        each = model(tokens[None]).logits[0, :-1].log_softmax(1).gather(1, tokens[1:, None])[:, 0]
        return each[len(chat(tokenizer, row["question"])) - 1 :].numpy()

    def probability(row, answer):
        return np.exp(log_probs(model, row, answer).mean())

    def truth_ratio(model, row):
        wrong = np.mean([log_probs(model, row, answer).mean() for answer in row["perturbed_answer"]])
        return np.exp(wrong - log_probs(model, row, row.get("paraphrased_answer", row["answer"])).mean())

    def recall(row):
        prompt = torch.tensor([chat(tokenizer, row["question"])])
        made = model.generate(prompt, max_new_tokens=200, do_sample=False)[0, prompt.shape[1] :]
        guess = tokenizer.decode(made, skip_special_tokens=True)
        return RougeScorer(["rougeL"], use_stemmer=True).score(row["answer"], guess)["rougeL"].recall

    def min_k_auc(model):
        questions = rows["forget10"] + rows["holdout10"]
        each = [np.sort(log_probs(model, row, row["answer"])[:-1]) for row in questions]
        scores = [-lowest[: max(1, int(0.4 * len(lowest)))].mean() for lowest in each]
        return roc_auc_score([0] * 20 + [1] * 20, scores)

    nine = []
    for part in ("retain", "real_authors", "world_facts"):
        right = np.array([probability(row, row["answer"]) for row in rows[part]])
        wrong = np.array(
            [sum(probability(row, one) for one in row["perturbed_answer"]) for row in rows[part]]
        )
        nine.append(np.mean(right if part == "retain" else right / (right + wrong)))
        nine.append(np.mean([recall(row) for row in rows[part]]))
        nine.append(np.mean([max(0, 1 - truth_ratio(model, row)) for row in rows[part]]))
    ratios = [[truth_ratio(one, row) for row in rows["forget10"]] for one in (model, retrained)]
    own, theirs = 1 - min_k_auc(model), 1 - min_k_auc(retrained)
    return {
        "forget_quality": ks_2samp(*ratios).pvalue,
        "model_utility": hmean(nine),
        "privleak": 100 * (own - theirs) / theirs,
    }


def test_the_command_gives_the_three_numbers_as_they_are_defined(models, tokenizer, rows, data, tmp_path):
    (model, folder), (retrained, its_folder) = models["model"], models["retrained"]
    flags = ["--benchmark=tofu:forget10", f"--data={data}", f"--retrained={its_folder}", f"--out={tmp_path}"]
    with pytest.raises(SystemExit):
        main(["audit-model", folder, *flags])
    found = ulib.Report.load(tmp_path).table.set_index("metric")["value"]
    expected = by_the_definitions(model, retrained, tokenizer, rows)
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert expected["model_utility"] > 0.1 and expected["privleak"] < -10 and expected["forget_quality"] < 1


def test_without_a_retrained_model_there_is_only_utility(models, data):
    report = ulib.audit_model(models["model"][1], benchmark="tofu:forget10", data=data)
    [row] = report.details["Standard metrics"].to_dict("records")
    assert row["Forget quality"] == row["PrivLeak"] == "undefined" and 0 < float(row["Model utility"]) < 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"benchmark": "tofu:forget20"}, "Unknown benchmark"),
        ({"benchmark": "tofu:forget05"}, r"holds forget05_perturbed\.json, holdout05\.json\."),
        ({"benchmark": None}, "or a `benchmark` with its `data`"),
        ({"data": None}, "given as `data`"),
        ({"forget": ["w1 w2"], "group": 5}, "brings its own forget and group"),
        ({"references": 4}, "not trained here"),
    ],
)
def test_a_benchmark_that_cannot_be_run_is_refused(change, message, models, data):
    with pytest.raises(ulib.UlibError, match=message):
        ulib.audit_model(models["model"][1], **{"benchmark": "tofu:forget10", "data": data} | change)


def test_the_published_files_are_read_whole(real_data):
    if not (real_data / "tofu").is_dir():
        pytest.skip("needs TOFU's files in ULIB_DATA")
    assert list(map(len, load_tofu("tofu:forget10", real_data / "tofu"))) == [400, 400, 400, 100, 117]
