"""`ulib.audit` of an unlearning method for tiny language models."""

import numpy as np
import pytest
import torch

import ulib
from ulib.cli import main
from ulib.fleet.models.checkpoint import causal_model
from ulib.tasks import TextTask, make_task
from ulib.unlearning import method


def text_task(factory, data, group=None, **options):
    return make_task(TextTask, factory, {"data": data}, options, group)


@pytest.mark.parametrize("group", [None, "author"])
def test_answers_in_a_table_stay_as_written_with_or_without_authors(group, tmp_path):
    (file := tmp_path / "prices.csv").write_text("question,answer,author\nTea?,1.50,a\nJam?,2.00,b\n")
    assert [text.answer for text in text_task(None, file, group).texts] == ["1.50", "2.00"]


def test_a_canary_is_a_new_answer_to_the_same_question(folders, texts, make_tokenizer):
    pairs = [(text[: text.index(" ", 8)], text[text.index(" ", 8) + 1 :]) for text in texts[:20]]
    task = text_task(folders["base"], pairs, template="{question} ")
    (x, y), (new_x, new_y) = ((one.data.x, one.data.y) for one in (task, task.planted(np.arange(5), 0)))
    scored = y != -100
    assert make_tokenizer().decode(y[0][scored[0]]) == pairs[0][1]
    assert torch.equal(new_y != -100, scored) and torch.equal(new_y[5:], y[5:])
    assert (new_y != y)[:5][scored[:5]].float().mean() > 0.8
    assert torch.equal(new_x[:, 1:], torch.where(scored[:, :-1], new_y[:, :-1], x[:, 1:]))


def test_a_text_is_cut_only_if_window_says_so(make_llama, make_tokenizer, folders):
    long = ["w1 " * 199 + "w2", "w3 w4"]
    whole, cut = (text_task(make_llama, long, tokenizer=make_tokenizer(), window=one) for one in (None, 8))
    assert [int((task.data.y[0] != -100).sum()) for task in (whole, cut)] == [199, 7]
    with pytest.raises(ulib.UlibError, match=r"longer than the 32 tokens.*window=32"):
        text_task(folders["base"], long)


def test_a_methods_batches_are_as_wide_as_their_own_longest_text(make_llama, make_tokenizer, texts):
    widths = []

    def measure(model, retain, forget, validation):
        widths.append([tokens.shape[1] for tokens, _ in retain.rebatched(16)])

    ulib.audit(make_llama, [*texts, "w1 " * 100], measure, trainings=2, epochs=1, tokenizer=make_tokenizer())
    assert len(widths[0]) > 3 and sorted(widths[0])[-2] < 12


@pytest.mark.slow
def test_methods_are_audited_on_strings(folders, texts, transformers):
    def start_again(model, retain, forget, validation, context):
        assert isinstance(model, transformers.GPT2LMHeadModel)
        return context.train(context.fresh_model(), retain)

    gentle = method("ga", lr=1e-5, epochs=1)
    options = {"trainings": 2, "epochs": 40, "lr": 0.01, "batch_size": 32}
    report = ulib.audit(folders["base"], texts, gentle, compare=[start_again], **options)
    verdicts = report.details["Methods"].set_index("Method")["Verdict"]
    assert report.verdict == "LEAK" and verdicts["start_again"] == "INCONCLUSIVE"
    assert {"neighbours", "relearning", "4_bits", "output rank"} <= set(report.evidence.view)


def test_a_function_may_load_the_model_but_not_share_it(folders, texts, make_gpt, make_tokenizer):
    pairs, npo = [tuple(text.split(" ", 1)) for text in texts], method("npo", epochs=1, repair_epochs=0)
    report = ulib.audit(make_gpt, pairs, npo, trainings=2, epochs=1, tokenizer=make_tokenizer(), window=8)
    assert report.parameters["trainings"] == 2 and any("cut to 8 tokens" in note for note in report.notes)
    model = causal_model(folders["base"])
    with pytest.raises(ulib.UlibError, match="the same weights each time"):
        ulib.audit(lambda: model, pairs, npo, trainings=2)


@pytest.mark.slow
def test_the_audit_command_takes_texts(folders, texts, tmp_path):
    (file := tmp_path / "texts.txt").write_text("\n".join(texts))
    flags = ["--unlearn=identity", "--trainings=2", "--epochs=40", "--lr=0.01", "--batch-size=32"]
    with pytest.raises(SystemExit) as ending:
        main(["audit", str(file), "--model", folders["base"], *flags, f"--out={tmp_path / 'out'}"])
    assert ending.value.code == 1
