"""How often `ulib.audit_model` is wrong about a model that forgot, and about one that did not.

    python scripts/model_error_rates.py rates.jsonl forest_1000 forest_300 --seeds 2000 2100

The forests are fitted to people from Adult, drawn anew for each seed. The scores of texts are simulated. A
stopped run resumes from the file.
"""

import argparse
import json
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from table_error_rates import forest

import ulib
from ulib.causal import load_tabular
from ulib.membership import FORGET, OUT, RETAIN, Limits
from ulib.membership.model import comparison
from ulib.membership.model.answers import Answers, Responses
from ulib.membership.model.attacks import Attacks
from ulib.membership.model.reading import RETRAINED
from ulib.membership.model.rules import judge
from ulib.report.verdict import MET, Rule, verdict_of

RETAINED_PEOPLE, RETAINED_TEXTS = 1800, 50

Audits = Iterator[tuple[str, list[Rule]]]  # the kind of model, and the rules of its verdict


@cache
def adult() -> pd.DataFrame:
    return load_tabular("adult")[0]


def forests(seed: int, listed: int, unseen: int, most_rows: int = 1, group: bool = False) -> Audits:
    """Each person has up to `most_rows` rows, which differ in the hours worked and sometimes not at all."""
    rng = np.random.default_rng(seed)
    people = RETAINED_PEOPLE + listed + unseen
    person = np.repeat(np.arange(people), rng.integers(1, most_rows + 1, people))
    table = adult().sample(people, random_state=seed).iloc[person].reset_index(drop=True)
    if most_rows > 1:
        table["hours_per_week"] += rng.integers(-2, 3, len(table))
    x, y = table.drop(columns="income"), table["income"].to_numpy()
    side = np.digitize(person, [RETAINED_PEOPLE, RETAINED_PEOPLE + listed])
    sets = {name: (x[side == n], y[side == n]) for n, name in enumerate(["retain", "forget", "unseen"])}
    for kind, trained in {"not unlearned": side < 2, "retrained": side < 1}.items():
        model = forest().set_params(randomforestclassifier__random_state=seed).fit(x[trained], y[trained])
        report = ulib.audit_model(model, **sets, references=4, group=person if group else None, seed=seed)
        yield kind, report.rules


def simulated_texts(seed: int, each: int, unfair: bool = False) -> Audits:
    """A text has an ease, and each model adds noise. Exact memorisation is mostly zero, so it often ties.

    On an unfair split the listed texts are easier by one standard deviation, and a retrained model is given.
    """
    rng = np.random.default_rng(seed)
    role = np.repeat([FORGET, RETAIN, OUT], [each, RETAINED_TEXTS, each])
    ease = rng.normal(size=len(role)) + (unfair & (role == FORGET))

    def responses(*trained_on: int) -> Responses:
        loss, min_k_plus = ease + np.isin(role, trained_on) - 5 + rng.normal(0, 0.5, (2, len(role)))
        exact = rng.binomial(10, 0.03, len(role)) / 10
        scores = {"loss": loss, "min_k_plus": min_k_plus, "exact_memorisation": exact}
        return Responses(loss, exact, scores=scores | {"tokens": np.full(len(role), 10)})

    common = {"references": {"base": responses()}, "before": responses(RETAIN, FORGET)}
    if unfair:
        common["references"][RETRAINED] = responses(RETAIN)
        common |= {"retrained": [RETRAINED], "declared": RETRAINED}
    for kind, model in {"not unlearned": responses(RETAIN, FORGET), "retrained": responses(RETAIN)}.items():
        answers = Answers(role=role, model=model, signal="log_prob", texts=["a"] * len(role), **common)
        with mock.patch.object(comparison, "bag_of_words", return_value=(np.zeros(len(role)), 1.0)):
            rules = judge(Attacks(answers, Limits()))  # these texts have no words to classify
        yield kind, rules


SETTINGS: dict[str, Callable[[int], Audits]] = {
    "forest_1000": partial(forests, listed=1000, unseen=1000),
    "forest_300": partial(forests, listed=300, unseen=300),
    "forest_300_of_3000": partial(forests, listed=300, unseen=3000),
    "forest_20": partial(forests, listed=20, unseen=1000),
    "people": partial(forests, listed=600, unseen=600, most_rows=5, group=True),
    "people_no_group": partial(forests, listed=600, unseen=600, most_rows=5),
    **{f"texts_{each}": partial(simulated_texts, each=each) for each in (20, 150, 1000, 2000)},
    **{f"unfair_texts_{each}": partial(simulated_texts, each=each, unfair=True) for each in (150, 2000)},
}


def outcome(rules: list[Rule]) -> dict[str, object]:
    auc = rules[0].estimate
    return {
        "verdict": verdict_of(rules),
        "interval holds 0.5": bool(auc and auc.low <= 0.5 <= auc.high),
        "unmet": [rule.rule for rule in rules if rule.outcome != MET],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("settings", choices=SETTINGS, nargs="+")
    parser.add_argument("--seeds", type=int, nargs=2, default=(2000, 2100), metavar=("FIRST", "END"))
    args = parser.parse_args()
    warnings.filterwarnings("ignore", ".* rows repeat another")
    results = [json.loads(line) for line in args.file.read_text().splitlines()] if args.file.exists() else []
    done = {(result["setting"], result["seed"]) for result in results}
    for seed in range(*args.seeds):
        for setting in args.settings:
            if (setting, seed) not in done:
                for kind, rules in SETTINGS[setting](seed):
                    results.append({"setting": setting, "seed": seed, "model": kind, **outcome(rules)})
                args.file.write_text("".join(json.dumps(result) + "\n" for result in results))
    table = pd.DataFrame(results)
    counts = pd.get_dummies(table.drop(columns=["seed", "unmet"]), columns=["verdict"]).assign(audits=1)
    print(counts.groupby(["setting", "model"]).sum().to_string())
    unmet = table[table["model"] == "retrained"].explode("unmet").groupby(["setting", "unmet"]).size()
    print("\nRules that a retrained model did not meet:", unmet.to_string(), sep="\n")


if __name__ == "__main__":
    main()
