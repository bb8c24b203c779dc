"""Hugging Face classifiers of texts and images. What ulib reads is compared with their own pipelines."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import ulib
from ulib.cli import main
from ulib.tasks import make_task

transformers = pytest.importorskip("transformers")

RNG = np.random.default_rng(0)
WORDS = [f"w{number}" for number in range(600)]
TEXTS = [" ".join(RNG.choice(WORDS, RNG.integers(4, 12))) for _ in range(450)]
NAMES = ["sad", "glad"]  # not in sorted order
Y = RNG.integers(2, size=450)
LABELS = np.array(NAMES)[Y]
PIXELS = RNG.integers(256, size=(450, 12, 10, 3), dtype=np.uint8)
PICTURES = [Image.fromarray(pixels) for pixels in PIXELS]
ROWS = {"retain": slice(150), "forget": slice(150, 300), "unseen": slice(300, None)}
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
HEAD = {"id2label": dict(enumerate(NAMES)), "initializer_range": 0.3}


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


def save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def tokenizer():
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    return transformers.BertTokenizer(vocab={word: number for number, word in enumerate(words)})


def bert(**changes):
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=605, max_position_embeddings=40, **SIZES | HEAD | changes)
    return transformers.BertForSequenceClassification(config).eval()


@pytest.fixture(scope="module")
def text_folder(tmp_path_factory, tokenizer):
    return save(tmp_path_factory.mktemp("text"), bert(), tokenizer)


@pytest.fixture(scope="module")
def image_folder(tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.ViTConfig(image_size=8, patch_size=4, **SIZES | HEAD)
    processor = transformers.ViTImageProcessorPil(size={"height": 8, "width": 8})
    return save(tmp_path_factory.mktemp("image"), transformers.ViTForImageClassification(config), processor)


def own_answers(pipeline, inputs):
    """The probability that the pipeline gives each input's label, one input at a time."""
    answers = [{each["label"]: each["score"] for each in pipeline(one, top_k=2)} for one in inputs]
    return [answer[label] for answer, label in zip(answers, LABELS, strict=False)]


def read_answers(factory, model, data, **keywords):
    task = make_task(None, factory, {"data": data}, keywords)
    return torch.sigmoid(torch.tensor(task.read_model(model, np.arange(20)).signal[0])).numpy()


def test_a_text_classifier_is_read_as_its_pipeline_answers(text_folder, tokenizer, tmp_path):
    pipeline = transformers.pipeline("text-classification", text_folder)
    expected = own_answers(pipeline, TEXTS[:20])
    assert np.std(expected) > 0.05
    for model in (text_folder, pipeline, pipeline.model):
        np.testing.assert_allclose(read_answers(model, model, (TEXTS, LABELS)), expected, atol=1e-5)

    table = pd.DataFrame({"idx": range(450), "sentence": TEXTS, "label": Y})
    table.to_csv(tmp_path / "rows.csv", index=False)
    table.assign(label=LABELS).to_json(tmp_path / "rows.jsonl", orient="records", lines=True)
    encoded = tokenizer(TEXTS, padding=True, return_tensors="pt")
    tokenized = [{key: encoded[key][row] for key in encoded} | {"labels": Y[row]} for row in range(450)]
    forms = [table, table.to_dict("records"), Stream(tokenized), (encoded, Y), tokenized, *tmp_path.iterdir()]
    for data in [*forms, (TEXTS, np.char.upper(LABELS))]:
        np.testing.assert_allclose(read_answers(text_folder, text_folder, data), expected, atol=1e-5)


def test_labels_in_a_file_of_texts_are_read_like_a_tables(text_folder, tmp_path):
    table = pd.DataFrame({"author": range(450), "text": TEXTS, "label": Y})
    table.to_csv(tmp_path / "rows.csv", index=False)
    task = make_task(None, text_folder, {"data": tmp_path / "rows.csv"}, {}, "author")
    assert task.data.y.tolist() == Y.tolist()
    for cell, message in [("n/a", "Example 449 of data has no label"), ("#DIV/0!", "not a plain number")]:
        table.assign(label=[*Y[:-1], cell]).to_csv(tmp_path / "rows.csv", index=False)
        with pytest.raises(ulib.UlibError, match=message):
            make_task(None, text_folder, {"data": tmp_path / "rows.csv"}, {})
    with pytest.raises(ulib.UlibError, match="row of totals"):
        make_task(None, text_folder, {"data": ([*TEXTS, "Total"], [*Y, Y.sum()])}, {})


def test_a_model_whose_outputs_have_another_order_is_read_by_their_names(text_folder, tokenizer, tmp_path):
    swapped = bert(id2label=dict(enumerate(NAMES[::-1])))
    for weight in swapped.classifier.parameters():
        weight.data = weight.data.flip(0)
    expected = read_answers(text_folder, text_folder, (TEXTS, LABELS))
    found = read_answers(text_folder, save(tmp_path, swapped, tokenizer), (TEXTS, LABELS))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_decoder_without_a_padding_token_is_read_at_each_texts_end(tokenizer, tmp_path):
    config = transformers.GPT2Config(vocab_size=605, n_embd=16, n_layer=1, n_head=2, n_positions=40, **HEAD)
    folder = save(tmp_path, transformers.GPT2ForSequenceClassification(config), tokenizer)
    model = transformers.GPT2ForSequenceClassification.from_pretrained(folder)
    logits = torch.cat([model(torch.tensor([tokenizer(text)["input_ids"]])).logits for text in TEXTS[:20]])
    expected = logits.softmax(1)[range(20), Y[:20]].detach()
    np.testing.assert_allclose(read_answers(folder, folder, (TEXTS, Y)), expected, atol=1e-5)


def test_an_image_classifier_is_read_as_its_pipeline_answers(image_folder, tmp_path):
    pipeline = transformers.pipeline("image-classification", image_folder)
    expected = own_answers(pipeline, PICTURES[:20])
    assert np.std(expected) > 0.05
    for model in (image_folder, pipeline, pipeline.model):
        np.testing.assert_allclose(read_answers(model, model, (PICTURES, LABELS)), expected, atol=1e-5)

    processed = pipeline.image_processor(PICTURES[:40], return_tensors="pt")["pixel_values"]
    forms = [
        (PIXELS[:40], Y[:40]),
        (PIXELS[:40].transpose(0, 3, 1, 2), Y[:40]),
        (processed, Y[:40]),
        Stream(list(zip(PICTURES[:40], Y, strict=False))),
        [{"image": PICTURES[row], "file": f"{row}.png", "label": Y[row]} for row in range(40)],
        [{"pixel_values": processed[row], "labels": Y[row]} for row in range(40)],
    ]
    for data in forms:
        np.testing.assert_allclose(read_answers(image_folder, image_folder, data), expected, atol=1e-5)

    for row in range(20):
        (tmp_path / LABELS[row]).mkdir(exist_ok=True)
        PICTURES[row].save(tmp_path / LABELS[row] / f"{row}.png")
    found = read_answers(image_folder, image_folder, tmp_path)
    np.testing.assert_allclose(sorted(found), sorted(expected), atol=1e-5)


def fine_tuned(pipeline, inputs, rows):
    """A copy of the pipeline whose model has learned the first `rows` labels by heart."""
    pipeline = copy.deepcopy(pipeline)
    padding = {"padding": True} if pipeline.tokenizer else {}
    batch = (pipeline.tokenizer or pipeline.image_processor)(inputs[:rows], return_tensors="pt", **padding)
    optimizer = torch.optim.Adam(pipeline.model.parameters(), 0.02)
    for _ in range(40):
        optimizer.zero_grad()
        pipeline.model(**batch, labels=torch.tensor(Y[:rows])).loss.backward()
        optimizer.step()
    return pipeline


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "inputs"), [("text", TEXTS), ("image", PICTURES)])
def test_one_classifier_is_audited_against_a_retrained_one(kind, inputs, request, tmp_path):
    start = transformers.pipeline(f"{kind}-classification", request.getfixturevalue(f"{kind}_folder"))
    original, retrained = fine_tuned(start, inputs, 300), fine_tuned(start, inputs, 150)
    sets = {name: (inputs[rows], LABELS[rows]) for name, rows in ROWS.items()}
    for model in (original, save(tmp_path, original)):
        assert ulib.audit_model(model, **sets, retrained=retrained).verdict == "LEAK"
    assert ulib.audit_model(retrained, **sets, references=[start]).verdict != "LEAK"


@pytest.mark.slow
def test_the_command_audits_a_saved_classifier(text_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start = transformers.pipeline("text-classification", text_folder)
    for name, rows in [("original", 300), ("retrained", 150)]:
        save(tmp_path / name, fine_tuned(start, TEXTS, rows))
    for name, rows in ROWS.items():
        pd.DataFrame({"text": TEXTS[rows], "label": Y[rows]}).to_csv(f"{name}.csv", index=False)
    with pytest.raises(SystemExit) as ending:
        main(["audit-model", "original", "--retrained=retrained", *(f"--{name}={name}.csv" for name in ROWS)])
    assert ending.value.code == 1


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "inputs"), [("text", TEXTS), ("image", PICTURES)])
def test_a_method_is_audited_from_a_saved_start(kind, inputs, request):
    start = request.getfixturevalue(f"{kind}_folder")
    options = {"epochs": 10, "lr": 0.02, "trainings": 3, "compare": ["retrain", "finetune"]}
    report = ulib.audit(start, (inputs, LABELS), "identity", **options)
    assert report.verdict == "LEAK" != report.details["Methods"].set_index("Method")["Verdict"]["Retrain"]


def test_an_encoder_without_a_head_is_a_start_but_no_model_to_audit(tokenizer, tmp_path):
    folder = save(tmp_path, bert(id2label={0: "LABEL_0", 1: "LABEL_1"}).bert, tokenizer)
    task = make_task(None, folder, {"data": (TEXTS, np.array(["a", "b", "c"] * 150))}, {})
    assert task.build()(task.data.x[:2]).logits.shape == (2, 3)
    with pytest.raises(ulib.UlibError, match=r"classifier\.bias"):
        task.read_model(folder, np.arange(4))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (([*TEXTS[1:], "w1 " * 50], Y), "1 texts are longer than the 40 tokens"),
        (pd.DataFrame({"premise": TEXTS, "hypothesis": TEXTS, "label": Y}), "classifiers of one text"),
        (pd.DataFrame({"text": TEXTS, "text_pair": TEXTS, "label": Y}), "classifiers of one text"),
        (pd.DataFrame({"text": [None, *TEXTS[1:]], "label": Y}), "in place of a text"),
        (pd.DataFrame({"text": TEXTS, "mood": Y}), "Call the label"),
        ((TEXTS, np.array(["no", "yes"])[Y]), "Pass classes="),
        ((TEXTS, np.where(np.arange(450) < 9, -1, Y)), "Pass classes="),
    ],
)
def test_texts_that_would_be_misread_are_refused(text_folder, data, message):
    with pytest.raises(ulib.UlibError, match=message):
        read_answers(text_folder, text_folder, data)


def test_an_adapter_is_read_once_it_is_loaded(text_folder, tmp_path):
    peft = pytest.importorskip("peft")
    pipeline = transformers.pipeline("text-classification", text_folder)
    settings = peft.LoraConfig(task_type="SEQ_CLS", r=2, init_lora_weights=False)
    model = peft.get_peft_model(pipeline.model, settings).eval()  # which changes the pipeline's model too
    expected = own_answers(pipeline, TEXTS[:20])
    np.testing.assert_allclose(read_answers(model, model, (TEXTS, LABELS)), expected, atol=1e-5)
    with pytest.raises(ulib.UlibError, match="Load it with peft"):
        read_answers(save(tmp_path, model), model, (TEXTS, LABELS))


def test_a_head_for_several_labels_at_once_is_refused(tokenizer, tmp_path):
    folder = save(tmp_path, bert(problem_type="multi_label_classification"), tokenizer)
    with pytest.raises(ulib.UlibError, match="multi_label_classification"):
        read_answers(folder, folder, (TEXTS, Y))
