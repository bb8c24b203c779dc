"""All that the audit of one model knows. Its attacks, rules and report are functions of this record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ulib.fleet import Readings


@dataclass(frozen=True, eq=False)
class Responses:
    """The `Readings` of a single model: the first axis of every array is the example.

    A view is NaN for the examples that were not viewed.
    """

    signal: np.ndarray
    correct: np.ndarray
    probs: np.ndarray | None = None
    scores: Mapping[str, np.ndarray] = field(default_factory=dict)
    views: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def each(cls, readings: Readings) -> list["Responses"]:
        def padded(view: np.ndarray) -> np.ndarray:
            return np.pad(view, (0, readings.signal.shape[1] - len(view)), constant_values=np.nan)

        return [
            cls(
                readings.signal[model],
                readings.correct[model],
                None if readings.probs is None else readings.probs[model],
                {name: values[model] for name, values in readings.scores.items()},
                {name: padded(values[model]) for name, values in readings.views.items()},
            )
            for model in range(len(readings))
        ]


@dataclass(frozen=True, kw_only=True, eq=False)
class Answers:
    """What each model answered on the same examples. The listed records come first.

    Attributes:
        role: `FORGET`, `RETAIN` or `OUT` for each example, or `UNOBSERVED` for a repeat of another.
        model: The audited model's readings. It and the `declared` reference are read with the views.
        references: By name, those of models that saw neither the listed records nor the unseen examples.
        signal: The task's kind of signal: `logit`, `log_prob` or `score`.
        before: The readings of the model before unlearning.
        retrained: The references that are known to have been trained on the retained data.
        declared: The one of them that the user gave as `retrained`, and so was trained as the model was.
        label: Each example's class, as a number.
        person: Whose each example is.
        texts: The examples, if they are texts.
    """

    role: np.ndarray
    model: Responses
    references: Mapping[str, Responses]
    signal: str = "score"
    before: Responses | None = None
    retrained: Sequence[str] = ()
    declared: str | None = None
    label: np.ndarray | None = None
    person: np.ndarray | None = None
    texts: Sequence[str] | None = None

    @property
    def predicts_tokens(self) -> bool:
        return self.signal == "log_prob" and self.label is None

    @property
    def scores(self) -> Sequence[str]:
        """The scores that the attacks use. Each of a text's three misleads alone."""
        return ("signal",) if self.texts is None else ("loss", "min_k_plus", "exact_memorisation")


def score_of(reading: Responses, name: str) -> np.ndarray:
    """A score or a view. A model that was read without views answers with its signal."""
    return {**reading.scores, **reading.views}.get(name, reading.signal).astype(float)
