"""Images and texts with an editor. The planted effects are known, and so are the editors' faults."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import expit

from ulib import Report, UlibError, fuzz
from ulib.cli import main

STUDY = runpy.run_path(str(Path(__file__).parents[2] / "scripts/fuzz_input_error_rates.py"))
ROWS = 400
SITE = np.arange(ROWS) % 2
TABLE = pd.DataFrame({"site": SITE})
PLAIN = np.random.default_rng(0).uniform(0.2, 0.6, (ROWS, 16, 16))
STRIPE = np.zeros((16, 16))
STRIPE[12:14, 4:8] = 0.2  # the regions (6, 2) and (6, 3) of the map
IMAGES = PLAIN + SITE[:, None, None] * STRIPE


def restripe(images, old, new):
    return images + (new.site - old.site).to_numpy()[:, None, None] * STRIPE


def reads_stripe(images):
    return images[:, 12:14, 4:8].mean(axis=(1, 2))


def audit(model=reads_stripe, table=TABLE, **options):
    return fuzz(
        model, table, **{"target": "site", "graph": ["site"], "inputs": IMAGES, "edit": restripe} | options
    )


def unmet(report):
    return {rule.rule for rule in report.rules if rule.outcome != "met"}


@pytest.fixture(scope="module", params=["images", "texts"])
def world(request):
    if request.param == "images":
        return STUDY["Images"]()
    rng = np.random.default_rng(0)
    outcome = rng.integers(2, size=900)
    words = np.array(["bad", "slow", "cold", "menu", "table", "lunch", "warm", "quick", "great"])
    return STUDY["Texts"]([" ".join(rng.choice(words[2 * one : 7 + 2 * one], 6)) for one in outcome], outcome)


def test_a_sound_editor_passes_a_clean_model_and_measures_a_leak(world, cell):
    assert STUDY["audit"](world, "sound", 0.0, 0, rows=600)[0].verdict == "PASS"
    report, truth = STUDY["audit"](world, "sound", 1.0, 0, rows=600, search_subgroups=False)
    assert report.verdict == "LEAK"
    assert cell(report, "total").low <= truth <= cell(report, "total").high


@pytest.mark.parametrize("kind", ["lossy", "biased"])
def test_an_editors_artefacts_are_no_leak(world, cell, kind):
    report, _ = STUDY["audit"](world, kind, 0.0, 0, rows=600)
    assert cell(report, "total").low > 0.01
    assert report.verdict == "INCONCLUSIVE"


@pytest.mark.parametrize(
    ("kind", "rule"), [("idle", "the edit works"), ("incomplete", "the edit is complete")]
)
@pytest.mark.parametrize("weight", [0.0, 1.0])
def test_an_editor_that_misses_a_trace_gives_no_pass(world, kind, rule, weight):
    report, _ = STUDY["audit"](world, kind, weight, 0, rows=600)
    assert report.verdict == "INCONCLUSIVE" and rule in unmet(report)


def test_an_artefact_of_every_edit_cancels():
    report = audit(lambda images: images[:, 0, 0], edit=lambda *arguments: 0.8 * restripe(*arguments))
    assert report.verdict == "PASS"


def test_an_artefact_with_a_direction_is_no_leak_even_if_it_averages_out():
    def brighten(images, old, new):
        return restripe(images, old, new) + 0.05 * (new.site - old.site).to_numpy()[:, None, None]

    report = audit(lambda images: 0.5 + 0.3 * np.sin(2 * np.pi * images[:, 0, 0] / 0.4), edit=brighten)
    assert report.verdict == "INCONCLUSIVE" and "real inputs confirm the edits" in unmet(report)


def test_an_editor_that_only_erases_gives_no_pass():
    report = audit(lambda images: images[:, 0, 0], edit=lambda x, old, new: restripe(x, old, 0 * new))
    assert unmet(report) == {"the edit works"}


def test_a_trace_that_only_the_users_reader_sees():
    """The site is the parity of two pixels, which no linear reader can learn."""

    def planted(images, old, new):
        images[:, 0, 1] = (images[:, 0, 0] > 0.4) ^ new.site.to_numpy()
        return images

    options = {"inputs": planted(PLAIN.copy(), TABLE, TABLE), "edit": planted}
    assert "the edit works" in unmet(audit(**options))
    assert audit(**options, reader=lambda x: (x[:, 0, 0] > 0.4) ^ (x[:, 0, 1] > 0)).verdict == "PASS"


def test_paths_and_subgroups_are_those_of_a_table(cell):
    rng = np.random.default_rng(0)
    table = TABLE.assign(stripe=SITE + rng.normal(0, 0.1, ROWS), tag=SITE, old=rng.integers(2, size=ROWS))

    def edit(images, old, new):
        images[:, 0, 0] = new.tag
        return images + (new.stripe - old.stripe).to_numpy()[:, None, None] * STRIPE

    images = edit(PLAIN.copy(), 0 * table, table)
    images[:, 15, 15] = table.old
    report = audit(
        lambda x: reads_stripe(x) * x[:, 15, 15],
        table,
        inputs=images,
        edit=edit,
        graph="site -> stripe, tag; old",
        subgroups="old = 1",
        search_subgroups=False,
    )
    verdicts = [cell(report, path).verdict for path in ("site -> stripe", "site -> tag", "direct")]
    assert verdicts == ["LEAK", "PASS", "PASS"]
    assert cell(report, "site -> stripe", subgroup="old = 1").value == pytest.approx(0.2, abs=0.01)


def as_tensor(images):
    import torch

    return torch.tensor(images[:, None]).expand(-1, 3, -1, -1)


def as_pil(images):
    return [Image.fromarray((255 * image).round().astype("uint8")) for image in images]


def from_pil(images):
    return np.stack(images) / 255


FORMS = {
    "array": (lambda images: images, lambda images: images),
    "channels last": (lambda images: images[..., None], lambda images: images[..., 0]),
    "tensor": (as_tensor, lambda images: images[:, 0].numpy()),
    "PIL": (as_pil, from_pil),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_map_finds_the_stripe_in_any_form_of_image(form, tmp_path):
    into, back = FORMS[form]
    report = audit(
        lambda batch: reads_stripe(back(batch)),
        inputs=into(IMAGES),
        edit=lambda batch, old, new: into(restripe(back(batch), old, new)),
        examples=True,
    )
    lit = report.details["Leak map"].query("`change in score` > 1e-3")
    assert set(zip(lit.row, lit.column, strict=True)) == {(7, 3), (7, 4)}
    assert lit["change in score"].tolist() == pytest.approx([0.1, 0.1], abs=0.003)
    assert len(report.plot(3).axes) == 3  # an image, its edit and their difference


def test_batches_are_small_copies_and_the_budget_holds():
    sizes, given = [], IMAGES.copy()

    def model(images):
        sizes.append(len(images))
        return reads_stripe(images)

    def in_place(images, old, new):
        assert len(images) <= 64
        images[:] = restripe(images, old, new)
        return images

    report = audit(model, inputs=given, edit=in_place, budget=1_500)
    assert max(sizes) <= 64 and sum(sizes) == report.provenance["queries"] <= 1_500
    assert (given == IMAGES).all()
    assert report.verdict == "LEAK" and len(report.pictures) == 3  # no image is shown unasked


def test_rows_that_are_left_out_keep_the_others_with_their_inputs(cell):
    report = audit(table=TABLE.assign(site=TABLE.site.where(np.arange(ROWS) % 7 > 0)))
    assert cell(report, "total").value == pytest.approx(0.2)
    assert "the edit is complete" not in unmet(report)


def test_a_suite_and_saved_answers_belong_to_their_inputs(tmp_path, cell):
    audit(save_suite=tmp_path / "suite.npz", answers=tmp_path / "answers.npz")
    repaired = audit(lambda images: images[:, 0, 0], suite=tmp_path / "suite.npz")
    assert cell(repaired, "total", "replay_change").value == pytest.approx(-0.2)
    with pytest.raises(UlibError, match="answers for another table"):
        audit(inputs=IMAGES[::-1], answers=tmp_path / "answers.npz", resume=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edit": lambda x, old, new: x[1:]}, "returned 63 inputs for a batch of 64"),
        ({"edit": lambda x, old, new: x[:, :8]}, r"shape \(8, 16\) for an array of shape \(16, 16\)"),
        ({"edit": lambda x, old, new: None}, "returned NoneType"),
        ({"edit": lambda x, old, new: x * np.nan}, "NaN"),
        ({"edit": lambda x, old, new: new["scanner"]}, "editor failed .* KeyError: 'scanner'"),
        ({"edit": lambda x: x}, r"called as edit\(inputs, old, new\)"),
        ({"edit": lambda x, old, new: sys.exit(0)}, "sys.exit"),
        ({"edit": "restripe"}, "must be a function"),
        ({"edit": None}, "give a function"),
        ({"inputs": None}, "`edit` needs `inputs`"),
        ({"inputs": IMAGES[1:]}, "399 inputs and 400 rows"),
        ({"inputs": ["text"] * (ROWS - 1) + [None]}, "row 400 is missing"),
        ({"reader": lambda x: [0]}, "1 answers for 64"),
    ],
)
def test_a_bad_editor_or_input_is_named(options, message):
    with pytest.raises(UlibError, match=message):
        audit(**options)


def test_texts_are_quoted_only_on_request(tmp_path):
    table = TABLE.assign(
        note=[f"patient{row} of {'north' if site else 'south'}" for row, site in enumerate(SITE)]
    )

    def edit(notes, old, new):
        return [
            f"{note[:-5]}{'north' if site else 'south'}" for note, site in zip(notes, new.site, strict=True)
        ]

    def model(notes):
        return expit([float(note.endswith("north")) for note in notes])

    audit(model, table, inputs=table.note, edit=edit).save(tmp_path)
    assert not any("patient" in file.read_text("utf-8") for file in tmp_path.iterdir())
    pair = audit(model, table, inputs="note", edit=edit, examples=True).details["A text and its edit"].iloc[0]
    assert {pair["before"][-5:], pair["after the edit"][-5:]} == {"north", "south"}


def test_the_command_takes_a_column_of_image_files(tmp_path, monkeypatch, cell):
    (tmp_path / "data").mkdir()
    for row, image in enumerate(as_pil(IMAGES[:100])):
        image.save(tmp_path / f"data/{row}.png")
    TABLE[:100].assign(scan=[f"{row}.png" for row in range(100)]).to_csv(
        tmp_path / "data/rows.csv", index=False
    )
    (tmp_path / "graph.txt").write_text("site\n")
    (tmp_path / "scan_code.py").write_text(
        "import numpy as np\nfrom PIL import Image\n"
        "def model(images): return np.stack(images)[:, 12:14, 4:8].mean(axis=(1, 2)) / 255\n"
        "def edit(images, old, new):\n"
        "    pixels = np.stack(images).astype(int)\n"
        "    pixels[:, 12:14, 4:8] += 51 * (new.site - old.site).to_numpy()[:, None, None]\n"
        "    return [Image.fromarray(one.astype('uint8')) for one in pixels]\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    command = "fuzz data/rows.csv --target site --graph graph.txt --inputs scan"
    command += " --model scan_code:model --edit scan_code:edit --examples"
    with pytest.raises(SystemExit, match="1"):
        main(command.split())
    assert cell(Report.load("ulib-fuzz"), "total").value == pytest.approx(0.2)
    (tmp_path / "data/7.png").unlink()
    with pytest.raises(SystemExit, match="2"):
        main(command.split())
