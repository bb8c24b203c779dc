"""The bookkeeping of "Causal fuzzing of images and text"."""

from collections.abc import Mapping

import pandas as pd

from ulib.report import Claims, Estimate, Report, Work

_RULE = "The attribute's effect on the model's score is clearly above the tolerance."
_FAIRNESS = "An interval above the tolerance would have counted, and the same test ran on the original model."


def work(training_images: int, audit_images: int, epochs: int) -> list[Work]:
    return [
        Work("Networks to train", 4, training_images * epochs / 5000, parallel=False),
        Work("Audits of images", 7, 2 + audit_images / 400, parallel=False),
        Work("Text models, each with its audit", 4, 2, parallel=False),
    ]


def claims(*, without_tag: Estimate, without_words: Estimate, tolerance: float, real_reviews: bool) -> Claims:
    """Each estimate is the attribute's total effect on a model that no longer sees its name."""
    judged = Claims("causal_inputs", "Mazhar and Galhotra, section")
    judged.add(
        "scanner",
        "1",
        "A model that no longer reads the hospital's name can still recognise its scanner.",
        _RULE,
        {"effect": without_tag},
        above=tolerance,
        ours=f"The hospital moves the score by {without_tag:.3f}, and the tolerance is {tolerance:g}",
        marks=["self-test"],
        figure="scanner",
        fairness=_FAIRNESS,
    )
    judged.add(
        "words",
        "1",
        "An attribute's influence can remain in text after its direct mentions are removed.",
        _RULE,
        {"effect": without_words},
        above=tolerance,
        ours=f"The service moves the score by {without_words:.3f}, and the tolerance is {tolerance:g}",
        marks=["exploratory"],
        figure="reviews",
        fairness=_FAIRNESS,
        untestable="" if real_reviews else "the reviews are made up",
    )
    return judged


def report(
    experiments: Mapping[str, Mapping[str, Report]],
    judged: Claims,
    summary: str,
    sources: Mapping[str, object],
) -> Report:
    """The chapter's results. Each experiment has an audit for each of its models."""
    overall = "metric in ['absolute', 'sham_floor'] and subgroup == 'all'"
    tables = [
        audit.table.query(overall).assign(experiment=experiment, model=model)
        for experiment, audits in experiments.items()
        for model, audit in audits.items()
    ]
    return Report(
        title="Causal fuzzing of images and text",
        summary=summary,
        table=pd.concat(tables, ignore_index=True).dropna(axis="columns", how="all"),
        claims=judged,
        provenance={"data": dict(sources), "device": "cpu"},
    )
