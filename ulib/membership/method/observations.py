"""Training the models of a design stage by stage, and turning their answers into evidence."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ulib.fleet import Compute, Method, Readings, Shadow
from ulib.membership.design.design import CHECKED_SHADOW, Design, Stage
from ulib.membership.design.experiment import INDEPENDENT_RETRAINING
from ulib.membership.evidence import FEW_TRAININGS, FORGET, Evidence
from ulib.membership.evidence.building import check_trained, evidence_from
from ulib.membership.method.metrics import MeasuredRows, Metric, OwnMetrics
from ulib.membership.rules.damage import classifier_skill, skill_rule, text_skill
from ulib.membership.rules.findings import REPAIR
from ulib.membership.rules.kept_parts import kept_parts_rule
from ulib.report import Rule

ORIGINALS = None  # in place of a method's name
_RETRAINED = "independent retraining"
_RETAINED_ROWS = 1000  # that a model is read on, unless it is a language model
_MODELS_FOR_SKILL = 6  # calibrating each takes a while, and a loss of half shows in few
_LEAST_SKILL = 0.1  # under this, test rows cannot show damage


class Observations:
    """What the models of a design have answered so far: on its targets, test rows and some retained rows.

    Args:
        thorough: Whether to use the views, the small request and the search for kept parts. Tuning does not.
        metrics: The user's own, which are measured on every model.
    """

    def __init__(
        self,
        design: Design,
        compute: Compute,
        *,
        thorough: bool = True,
        metrics: Mapping[str, Metric] | None = None,
    ) -> None:
        self.design = design
        self.stage = Stage(references=0, shadows=0)
        self._few = design.name == FEW_TRAININGS
        self._thorough = thorough
        split = design.split
        # Tuning names rows of its own, which nobody asked to delete. It never trains on the user's.
        private = split.named if thorough else split.named[:0]
        self.fleet = design.task.fleet(
            design.training_rows, split.validation, compute, stack=not self._few, private=private
        )
        self._targets = design.schedule.targets[design.scored]
        retained = design.schedule.background[0, : 0 if design.task.signal == "log_prob" else _RETAINED_ROWS]
        self._rows = np.concatenate([self._targets, split.test, retained])
        ordinary, planted = (design.schedule.targets[kind] for kind in (~design.canary, design.canary))
        self.metrics = OwnMetrics(metrics, ordinary, planted, split.test) if metrics else None
        self.test = slice(len(self._targets), len(self._targets) + len(split.test))
        self._small_run = design.small_run() if thorough else None
        self._references: list[Readings] = []
        self._shadows: dict[str | None, list[Readings]] = defaultdict(list)
        self._small: dict[str | None, Readings] = {}
        self._kept: dict[str, Rule] = {}

    def advance(self, stage: Stage, methods: Sequence[Method]) -> None:
        """Train the models that `stage` adds, and apply `methods` to the new shadows."""
        references = self.design.references[self.stage.references : stage.references]
        shadows = self.design.schedule.shadows()[self.stage.shadows : stage.shadows]
        checks_now = self._thorough and self.stage.shadows <= CHECKED_SHADOW < stage.shadows
        small = [self._small_run.shadow] if checks_now and self._small_run else []
        applied: dict[str | None, Method | None] = {ORIGINALS: None}
        applied |= {method.name: method for method in methods}
        if not self._few:
            applied[_RETRAINED] = INDEPENDENT_RETRAINING

        answers = self._read([*shadows, *small, *references], [*applied.values()])
        for name, readings in zip(applied, answers, strict=True):
            self._shadows[name].append(readings.take(slice(len(shadows))))
            if small:
                self._small[name] = readings.take([len(shadows)])
        if references:
            self._references.append(answers[0].take(slice(-len(references), None)))
        self.stage = stage
        check_trained(self.readings(ORIGINALS), *self._references, *self._shadows.get(_RETRAINED, []))
        if checks_now:
            self._check_parts(methods)

    def apply_again(self, methods: Sequence[Method]) -> None:
        """Apply `methods` to all the shadows so far, in place of earlier methods of the same names."""
        shadows = self.design.schedule.shadows()[: self.stage.shadows]
        for method, readings in zip(methods, self._read(shadows, methods), strict=True):
            self._shadows[method.name] = [readings]

    def readings(self, method: str | None) -> Readings:
        return Readings.join(self._shadows[method])

    @property
    def retrained(self) -> Readings | None:
        """Of the models that never saw what was forgotten."""
        found = self._references if self._few else self._shadows[_RETRAINED]
        return Readings.join(found) if found else None

    def real_rows(self, models: int | None) -> MeasuredRows:
        """For the first `models` shadows, or with None for the models of `retrained`."""
        design = self.design
        role = design.schedule.role[: models or self.stage.shadows, design.scored]
        forgotten = (role == FORGET) & ~design.canary[design.scored]
        if models is None and self._few:  # a reference never saw what any shadow forgot
            forgotten = np.tile(forgotten.any(axis=0), (self.stage.references, 1))
        positions = np.arange(len(self._rows))
        test = positions[self.test]
        if design.split.by_class:
            labels = design.task.data.y.numpy()
            test = test[labels[self._rows[test]] != labels[design.split.named[0]]]
        others = len(self._rows) - len(self._targets)
        return MeasuredRows(np.pad(forgotten, [(0, 0), (0, others)]), positions[self.test.stop :], test)

    def evidence(self, method: str, checks: Sequence[Rule] = ()) -> Evidence:
        """`checks` are rules that hold whatever the method is."""
        design, task = self.design, self.design.task
        original = self.readings(ORIGINALS)
        unlearned = self.readings(method)
        own_checks = [self._kept[method]] if method in self._kept else []
        fields: dict[str, Any] = {"group": design.schedule.group, "retrained": self.retrained}
        if self._few:  # its attack reads a classifier's whole output as views
            original = replace(original, probs=None)
            unlearned = replace(unlearned, probs=None)
            fields = {"canary": design.canary[design.scored], "references": self.retrained}
        return evidence_from(
            design.schedule.role[: len(unlearned), design.scored],
            original,
            unlearned,
            self.test,
            signal=task.signal,
            example_id=self._targets,
            label=self._labels(),
            person=None if task.people is None else task.people[self._targets],
            design=design.name,
            checks=(*checks, *own_checks, *self._skill_rules(method)),
            **fields,
            **self._small_request(method),
        )

    def _read(self, shadows: Sequence[Shadow], methods: Sequence[Method | None]) -> list[Readings]:
        """Many shadows run as stacks, which have neither views nor parts."""
        closely = self._few and self._thorough
        viewed = len(self._targets) if closely else 0
        return self.fleet.read(
            shadows, methods, self._rows, viewed=viewed, parts=closely, measure=self.metrics
        )

    def _check_parts(self, methods: Sequence[Method]) -> None:
        if self._few:  # the first reference is the twin
            clean = Readings.join(self._references)
            names = [ORIGINALS, *(method.name for method in methods)]
            original, *unlearned = (self.readings(name).take([CHECKED_SHADOW]) for name in names)
        else:
            shadow = self.design.schedule.shadows()[CHECKED_SHADOW]
            rows = self._rows[:2]
            [clean] = self.fleet.read([self.design.twin], [None], rows, parts=True)
            original, *unlearned = self.fleet.read([shadow], [None, *methods], rows, parts=True)
        for method, after in zip(methods, unlearned, strict=True):
            self._kept[method.name] = kept_parts_rule(after.parts[0], original.parts[0], clean.parts)

    def _small_request(self, method: str) -> dict[str, Any]:
        if self._small_run is None or method not in self._small:
            return {}
        targets = slice(len(self._targets))
        return {
            "small_role": self._small_run.role[self.design.scored],
            "small_original": self._small[ORIGINALS].signal[0, targets],
            "small_unlearned": np.nan_to_num(self._small[method].signal[0, targets]),
        }

    def _labels(self) -> np.ndarray | None:
        """With many shadows a label is its class's number, by which an attack finds it in the posteriors."""
        data = self.design.task.data
        if data.y.ndim > 1 or not data.classes:
            return None
        numbers = data.y[self._targets].numpy()
        return np.array(data.classes)[numbers] if self._few else numbers

    def _skill_rules(self, method: str) -> list[Rule]:
        """Where even the originals have no skill on test rows, damage shows on rows that were retained."""
        original = self.readings(ORIGINALS)
        is_text = self.design.task.signal == "log_prob"
        if original.probs is None and not is_text and "explained" not in original.scores:
            return []
        rows = self.test
        if not is_text and not self._skill(original, rows) >= _LEAST_SKILL:
            rows = slice(self.test.stop, None)
        baselines = {"the models before unlearning": self._skill(original, rows)}
        if self.retrained is not None:
            baselines["retrained models"] = self._skill(self.retrained, rows)
        skill = self._skill(self.readings(method), rows)
        return [
            skill_rule(skill, baselines, REPAIR, noise=0) if is_text else skill_rule(skill, baselines, REPAIR)
        ]

    def _skill(self, readings: Readings, rows: slice) -> float:
        if "explained" in readings.scores:  # a regressor's R²
            return float(readings.scores["explained"][:, rows].mean())
        if readings.probs is None:
            return text_skill(readings.signal[:, rows])
        labels = self.design.task.data.y[self._rows[rows]].numpy()
        return float(
            np.mean([classifier_skill(probs[rows], labels) for probs in readings.probs[:_MODELS_FOR_SKILL]])
        )
