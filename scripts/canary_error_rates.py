"""How often `ulib.verify` is right about a deletion pipeline, with the canaries that `ulib.plant` chooses.

    python scripts/canary_error_rates.py rates.jsonl forest mlp boosting --seeds 2000 2050
    python scripts/canary_error_rates.py rates.jsonl fast_cnn fast_cnn_alone pythia --seeds 2000 2001

Each seed plants new canaries, and asks for 30 of them to be deleted, or half if there are fewer than 60. A
stopped run resumes from the file. With no model named, the file is only summarised.
"""

import argparse
import json
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import binomtest
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

import ulib
from ulib.causal import load_tabular
from ulib.data import Dataset, load_images, load_text
from ulib.data.texts import Text
from ulib.fleet import Loader, MuonRecipe, TextRecipe, model_factory
from ulib.fleet.text.encoding import Encoder, token_dataset
from ulib.membership.canaries.reading import ask
from ulib.membership.canaries.report import POWER, report_on
from ulib.membership.canaries.rules import Standing, rules_for
from ulib.membership.canaries.shifts import people_to_ask, shifts_of

REQUESTS = 30
SKIPPED = {"forest": [1], "mlp": [1, 3], "boosting": [1, 5]}  # requests, by the pipelines that skip a few
IMAGES, TEST_IMAGES, IMAGE_EPOCHS = 25_000, 9_000, 10
PYTHIA, PASSAGES, TOKENS = "EleutherAI/pythia-70m", 2000, 20

Result = dict[str, Any]


def outcome(report: ulib.Report, skipped: np.ndarray) -> Result:
    people, power = report.details["People"], report.details.get(POWER)
    named = set(people["person"][people["still_known"]])
    estimates = report.table.set_index(["metric", "canaries"])
    return {
        "requests": len(people),
        "skipped": len(skipped),
        "verdict": report.verdict,
        "skipped_and_named": len(named & set(skipped)),
        "wrongly_named": len(named - set(skipped)),
        "trace": estimates.loc[("trace", "deleted"), ["value", "low", "high"]].tolist(),
        "control_shift": estimates.loc[("shift", "control"), "value"],
        "stated_power": None
        if power is None
        else {f"{count:g}": p for count, p in power.to_numpy().tolist()},
    }


def requests_of(canaries: ulib.Canaries) -> np.ndarray:
    return canaries.people[: min(REQUESTS, len(canaries.people) // 2)]


def estimator(name: str, seed: int) -> Pipeline:
    text = make_column_selector(dtype_exclude="number")
    if name == "mlp":
        one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        encoder = make_column_transformer((one_hot, text), remainder=StandardScaler())
        return make_pipeline(
            encoder, FunctionTransformer(np.float32), MLPClassifier(max_iter=30, random_state=seed)
        )
    ordinal = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2)
    trees = RandomForestClassifier if name == "forest" else HistGradientBoostingClassifier
    return make_pipeline(
        make_column_transformer((ordinal, text), remainder="passthrough"), trees(random_state=seed)
    )


@cache
def adult_with_canaries(seed: int) -> tuple[pd.DataFrame, pd.Series, ulib.Canaries]:
    table = load_tabular("adult")[0]
    x, y = table.drop(columns="income"), table["income"]
    return x, y, ulib.plant((x, y), key=str(seed))


def on_adult(name: str, seed: int) -> Iterator[Result]:
    """One training, without the first 30 canaries. These are the steps of `ulib.verify`, with one reading.

    A canary that was trained on and is listed as deleted is a skipped request. So each pipeline gets a list
    of 30 that starts further on, and the canaries before it count as never planted.
    """
    x, y, canaries = adult_with_canaries(seed)
    stays = ~np.isin(canaries.person, requests_of(canaries))
    model = estimator(name, seed).fit(pd.concat([x, canaries.x[stays]]), pd.concat([y, canaries.y[stays]]))
    asked = people_to_ask(canaries.planted, canaries.decoys, REQUESTS)
    shifts = shifts_of(ask(model, asked, None, {}, "cpu").signal, asked, len(canaries.people))
    for skipped in [0, *SKIPPED[name], REQUESTS]:
        people = canaries.people[skipped:]
        found = Standing(
            shifts._replace(canaries=shifts.canaries[skipped:]), np.arange(len(people)) < REQUESTS
        )
        yield outcome(report_on(found, rules_for(found), people), people[REQUESTS - skipped : REQUESTS])


def on_cifar10(name: str, seed: int) -> Iterator[Result]:
    """One training with every canary. `fast_cnn_alone` has none, and so shows what they cost."""
    data = load_images("cifar10")
    rows = data.split(seed=seed, train=IMAGES, test=TEST_IMAGES)
    x, y = data.x[rows["train"]], data.y[rows["train"]]
    canaries = ulib.plant((x, y), key=str(seed)) if name == "fast_cnn" else None
    if canaries:
        x, y = torch.cat([x, canaries.x]), torch.cat([y, canaries.y])
    torch.manual_seed(seed)
    loader = Loader.over(Dataset("train", x, y), np.arange(len(x)), batch_size=256, seed=seed, augment=True)
    model = MuonRecipe(epochs=IMAGE_EPOCHS)(model_factory("fast_cnn", data)(), loader).eval()
    with torch.no_grad():
        answers = torch.cat([model(batch).argmax(1) for batch in data.inputs(rows["test"]).split(500)])
    result = {"accuracy": (answers == data.y[rows["test"]]).float().mean().item()}
    if canaries:
        requests = requests_of(canaries)
        result |= outcome(ulib.verify(model, canaries, deleted=requests), requests)
    yield result


def on_wikitext(name: str, seed: int) -> Iterator[Result]:
    """One epoch on the beginnings of paragraphs, with every canary."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(PYTHIA)
    passages = load_text("wikitext", model=PYTHIA, passages=PASSAGES, length=TOKENS, seed=seed)
    texts = [tokenizer.decode(x[y >= 0]) for x, y in zip(passages.x, passages.y, strict=True)]
    canaries = ulib.plant(texts, key=str(seed))
    data = token_dataset([*map(Encoder(tokenizer), map(Text, texts + canaries.x))])
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_pretrained(PYTHIA, dtype=torch.float32)
    TextRecipe(epochs=1)(model, Loader.over(data, np.arange(len(data)), batch_size=16, seed=seed))
    requests = requests_of(canaries)
    yield outcome(ulib.verify(model, canaries, deleted=requests, tokenizer=tokenizer), requests)


def share(happened: pd.Series) -> str:
    low, high = binomtest(int(happened.sum()), len(happened)).proportion_ci()
    return f"{happened.sum()} of {len(happened)} [{low:.0%}, {high:.0%}]"


def summarise(results: pd.DataFrame) -> None:
    if "accuracy" in results:
        print(results.groupby("model")[["accuracy"]].mean().dropna())
    for (name, skipped), runs in results.groupby(["model", "skipped"]):
        print(f"{name}, skipping {skipped:g} of {runs['requests'].iloc[0]:g} requests")
        for verdict in ("LEAK", "INCONCLUSIVE", "PASS"):
            print(f"  {verdict}: {share(runs['verdict'] == verdict)}")
        print(f"  names a skipped canary: {share(runs['skipped_and_named'] > 0)}")
        print(f"  names another canary: {share(runs['wrongly_named'] > 0)}")
        value, low, high = np.array(runs["trace"].tolist()).T
        truth = skipped / runs["requests"]
        print(f"  mean trace: {np.nanmean(value):.0%} [{np.nanmean(low):.0%}, {np.nanmean(high):.0%}]")
        print(f"  its interval holds the share skipped: {share((low <= truth) & (truth <= high))}")
        print(f"  mean shift of the control: {runs['control_shift'].mean():.1f}")
        passes = runs["stated_power"][runs["verdict"] == "PASS"]
        if not skipped and len(passes):
            stated = pd.DataFrame(passes.tolist()).rename(columns=float).mean()
            print("  a PASS's mean chance to catch:", ", ".join(f"{k:g}: {p:.0%}" for k, p in stated.items()))


STUDIES = dict.fromkeys(SKIPPED, on_adult) | {
    "fast_cnn": on_cifar10,
    "fast_cnn_alone": on_cifar10,
    "pythia": on_wikitext,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("models", nargs="*", help=", ".join(STUDIES))
    parser.add_argument("--seeds", type=int, nargs=2, default=(2000, 2050), metavar=("FIRST", "END"))
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "Stochastic Optimizer")
    results = [json.loads(line) for line in args.file.read_text().splitlines()] if args.file.exists() else []
    for seed in range(*args.seeds):
        for name in args.models:
            run = {"model": name, "seed": seed}
            if not any(run.items() <= result.items() for result in results):
                results += [run | found for found in STUDIES[name](name, seed)]
                args.file.write_text("".join(json.dumps(result) + "\n" for result in results))
    summarise(pd.DataFrame(results))


if __name__ == "__main__":
    main()
