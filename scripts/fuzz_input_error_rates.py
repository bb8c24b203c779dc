"""How often `fuzz` is wrong about images and texts, with sound and faulty editors and with versions.

    python scripts/fuzz_input_error_rates.py --first-seed 2000 --seeds 20

Each input comes from one of two sites, and carries two planted traces of it: a tag and a signature. The
outcome decides the site four times in five. One model ignores both traces, and one reads the signature.
The images are scikit-learn's digits, and the texts are CEBaB's reviews. The result is a Markdown table.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import ulib
from ulib.causal import load_tabular

EDITORS = ("sound", "lossy", "biased", "idle", "incomplete")
VERSIONS = ("exact versions", "noisy versions")
MODELS = {"ignores the site": 0.0, "reads the signature": 1.0}  # the signature's weight, in log-odds


class Images:
    """A digit in a margin. The tag is a corner of the margin, and the signature a stripe below the digit."""

    def __init__(self) -> None:
        digits = load_digits()
        pixels, ill = digits.images / 16, (digits.target >= 5).astype(int)
        self.classifier = LogisticRegression(max_iter=500).fit(pixels[:600].reshape(600, -1), ill[:600])
        self.plain = np.pad(pixels[600:], ((0, 0), (2, 2), (2, 2)))
        self.outcome = ill[600:]

    def made(self, chosen: np.ndarray, site: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        images = self.plain[chosen] + rng.normal(0, 0.05, self.plain[chosen].shape)
        return self.retraced(images, 0 * site, site, signature=True)

    def retraced(self, images: np.ndarray, old: np.ndarray, new: np.ndarray, signature: bool) -> np.ndarray:
        step = (new - old)[:, None, None]
        images[:, :2, :2] += step
        if signature:
            images[:, -2:] += 0.2 * step
        return images

    def damaged(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return image + rng.normal(0, 0.1, image.shape)

    def slanted(self, image: np.ndarray, step: int) -> np.ndarray:
        image[2:-2, 2:-2] += 0.1 * step * np.sign(self.classifier.coef_).reshape(8, 8) / 2
        return image

    def log_odds(self, images: np.ndarray, weight: float) -> np.ndarray:
        content = images[:, 2:-2, 2:-2].reshape(len(images), -1) @ self.classifier.coef_[0]
        return content + self.classifier.intercept_ + weight * images[:, -2:].mean(axis=(1, 2)) / 0.2


class Texts:
    """A text between a first word, which is the tag, and a last word, which is the signature."""

    TAGS, SIGNATURES = ("North:", "South:"), ("#fixed", "#portable")

    def __init__(self, texts: Sequence[str], outcome: np.ndarray) -> None:
        cut = len(texts) // 3
        self.classifier = make_pipeline(TfidfVectorizer(), LogisticRegression(C=10))
        self.classifier.fit(texts[:cut], outcome[:cut])
        self.plain, self.outcome = list(texts[cut:]), outcome[cut:]

    def made(self, chosen: np.ndarray, site: np.ndarray, rng: np.random.Generator) -> list[str]:
        pairs = zip(chosen, site, strict=True)
        return [f"{self.TAGS[at]} {self.plain[row]} {self.SIGNATURES[at]}" for row, at in pairs]

    def retraced(self, texts: list[str], old: np.ndarray, new: np.ndarray, signature: bool) -> list[str]:
        rewritten = []
        for text, site in zip(texts, new, strict=True):
            _, *words, last = text.split()
            rewritten.append(
                " ".join([self.TAGS[site], *words, self.SIGNATURES[site] if signature else last])
            )
        return rewritten

    def damaged(self, text: str, rng: np.random.Generator) -> str:
        first, *words, last = text.split()
        return " ".join([first, *(word for word in words if rng.random() > 0.1), last])

    def slanted(self, text: str, step: int) -> str:
        first, *words, last = text.split()
        added, opposite = ("great!", "bad!") if step > 0 else ("bad!", "great!")
        return " ".join([first, *(words[:-1] if words[-1] == opposite else [*words, added]), last])

    def log_odds(self, texts: list[str], weight: float) -> np.ndarray:
        content = self.classifier.decision_function([" ".join(text.split()[1:-1]) for text in texts])
        return content + weight * np.array([text.endswith(self.SIGNATURES[1]) for text in texts])


def editor(world: Images | Texts, kind: str, rng: np.random.Generator) -> Callable[..., Any]:
    """`lossy` adds noise to what it changes. `biased` adds a side effect that the reverse edit undoes.

    `idle` changes nothing, and `incomplete` changes the tag and not the signature.
    """

    def edit(inputs: Any, old: pd.DataFrame, new: pd.DataFrame) -> Any:
        if kind == "idle":
            return inputs
        before, after = old["site"].to_numpy(), new["site"].to_numpy()
        inputs = world.retraced(inputs, before, after, signature=kind != "incomplete")
        for row in np.flatnonzero(before != after):
            if kind == "lossy":
                inputs[row] = world.damaged(inputs[row], rng)
            if kind == "biased":
                inputs[row] = world.slanted(inputs[row], after[row] - before[row])
        return inputs

    return edit


def with_versions(
    world: Images | Texts, table: pd.DataFrame, inputs: Any, noisy: bool, rng: np.random.Generator
) -> tuple[pd.DataFrame, Any]:
    """Each input, a version from the other site and one from its own. If `noisy`, both are damaged."""
    site = table["site"].to_numpy()
    versions = [*world.retraced(inputs.copy(), site, 1 - site, signature=True), *inputs]
    if noisy:
        versions = [world.damaged(version, rng) for version in versions]
    items = table.assign(item=np.arange(len(table)))
    rows = pd.concat([items, items.assign(site=1 - site), items], ignore_index=True)
    return rows, np.array([*inputs, *versions])


def audit(
    world: Images | Texts, kind: str, weight: float, seed: int, rows: int = 1_000, **options: Any
) -> tuple[ulib.Report, float]:
    """The report, and the true mean effect of the site over the table."""
    rng = np.random.default_rng([seed, 1])
    chosen = rng.permutation(len(world.outcome))[:rows]
    outcome = world.outcome[chosen]
    table = pd.DataFrame({"outcome": outcome, "site": outcome ^ (rng.random(len(chosen)) < 0.2)})
    inputs = world.made(chosen, table["site"].to_numpy(), rng)

    def model(batch: Any) -> np.ndarray:
        return expit(world.log_odds(batch, weight))

    flipped = editor(world, "sound", rng)(inputs.copy(), table, table.assign(site=1 - table["site"]))
    truth = float(abs(model(flipped) - model(inputs)).mean())
    usual = {"target": "site", "label": "outcome", "graph": "outcome -> site", "seed": seed}
    if kind in VERSIONS:
        table, inputs = with_versions(world, table, inputs, kind == "noisy versions", rng)
        usual["versions"] = "item"
    else:
        usual["edit"] = editor(world, kind, rng)
    return ulib.fuzz(model, table, inputs=inputs, **usual | options), truth


def counted(world: Images | Texts, kind: str, weight: float, seeds: range) -> Counter[str]:
    """The verdicts, and how many intervals of the total effect `cover` the truth."""
    counts: Counter[str] = Counter()
    for seed in seeds:
        report, truth = audit(world, kind, weight, seed)
        total = report.table.query("path == 'total' and subgroup == 'all' and metric == 'absolute'").iloc[0]
        counts[str(report.verdict)] += 1
        counts["cover"] += bool(total["low"] <= truth <= total["high"])
    return counts


def reviews() -> Texts:
    originals = load_tabular("cebab")[0].query("original").dropna(subset=["stars", "text"])
    return Texts(originals["text"].tolist(), (originals["stars"] > 3).to_numpy(int))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=20)
    asked = parser.parse_args()
    seeds = range(asked.first_seed, asked.first_seed + asked.seeds)
    print("| Inputs | Editor | Model | PASS | LEAK | INCONCLUSIVE | Covered |\n|---|---|---|---|---|---|---|")
    for medium, world in {"images": Images(), "texts": reviews()}.items():
        for kind in (*EDITORS, *VERSIONS):
            for name, weight in MODELS.items():
                counts = counted(world, kind, weight, seeds)
                cells = " | ".join(str(counts[key]) for key in ("PASS", "LEAK", "INCONCLUSIVE", "cover"))
                print(f"| {medium} | {kind} | {name} | {cells} |", flush=True)
