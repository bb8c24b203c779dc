"""The verdict on evidence of few trainings."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from ulib.errors import UlibError
from ulib.membership.attacks.decisions import Decisions
from ulib.membership.attacks.decoys import trace
from ulib.membership.attacks.games import play_own
from ulib.membership.attacks.holdout import MissingInput
from ulib.membership.attacks.pooled import CANARIES, ORDINARY, POOLED_SHARE, RUN_SHARE, Pool, pools
from ulib.membership.rules.findings import UNLEARN_HARDER, Findings, Trace
from ulib.membership.rules.limits import CONTROL
from ulib.report.planning import Band, needed_to_settle
from ulib.report.verdict import FAILED, MET, UNDECIDED, Rule

KINDS = {CANARIES: "canaries", ORDINARY: "ordinary targets"}
MAX_EPSILON = 0.5
CHANCE = 0.05  # a smaller p-value withholds PASS
FEWEST_SHADOWS = 3
REFERENCES = 2  # of a budget that is spent whole
_USUAL_SHADOWS = 6
_FEWEST_TARGETS = 20  # fewer can give an interval of no width
_CLEAR_SHIFT = 3  # standard errors


def checkpoints() -> Iterator[tuple[int, float]]:
    """After how many shadows an audit checks for a leak, and the rate of false alarms that each check has.

    Together with the small request's, these rates add up to 5%.
    """
    for shadows in (1, 2, 4, _USUAL_SHADOWS):
        yield shadows, 0.01
    for doublings in range(1, 40):
        yield _USUAL_SHADOWS * 2**doublings, 0.005 / 2**doublings


def alpha_at(shadows: int) -> float:
    """A budget that ends between two checkpoints takes the later one's rate."""
    return next(alpha for planned, alpha in checkpoints() if planned >= shadows)


class FewTrainingsFindings(Findings):
    """Each kind of target is judged by itself, because a method may recognise canaries."""

    @cached_property
    def pools(self) -> dict[str, Pool]:
        try:
            return pools(self.evidence)
        except MissingInput as error:
            raise UlibError(f"This evidence is of few trainings, so {error}") from None

    @cached_property
    def controls(self) -> dict[str, Pool]:
        """The same targets before unlearning."""
        return pools(self.evidence.doing_nothing())

    @property
    def games(self) -> dict[str, Decisions]:
        return {name: pool.decisions for name, pool in self.pools.items()}

    @cached_property
    def own_games(self) -> dict[str, Decisions]:
        """As for our attack, only the targets are clusters."""
        return play_own(replace(self.evidence, group=np.zeros(self.evidence.models)), self.attacks)

    @property
    def trainings(self) -> int:
        references = 0 if self.evidence.reference is None else len(self.evidence.reference)
        return self.tuning_trainings + references + self.evidence.models

    def p_value(self, pool: Pool) -> float:
        """Corrected for the views, the tests and the kinds of target."""
        return min(1.0, len(self.pools) * pool.p_value)

    def epsilon(self, pool: Pool, views: list[int] | slice = slice(None)) -> float:
        return pool.bets.epsilon(POOLED_SHARE * self._alpha / len(self.pools), views)

    def leaks(self, pool: Pool) -> bool:
        """Whether the attack beats chance, and by more than the limits allow."""
        if self.p_value(pool) > self._alpha:
            return False
        least_auc = max(pool.decisions.auc().low, self.failed_run(pool))
        return least_auc > self._most_auc or self.epsilon(pool) > MAX_EPSILON

    def failed_run(self, pool: Pool) -> float:
        """The low end of the worst run's AUC, or 0 unless that run alone would be a finding."""
        auc, p = pool.worst_run
        return auc.low if p * len(self.pools) <= RUN_SHARE * self._alpha else 0.0

    def design_traces(self) -> dict[str, Trace]:
        traces = {}
        for name, pool in self.pools.items():
            view = self._telling_view(pool)
            share = trace(pool.shift_terms(view), self.controls[name].shift_terms(view), paired=True)
            traces[name] = Trace(share, KINDS[name], pool.views[view])
        return traces

    def leak_rules(self) -> list[Rule]:
        main = [self._pool_rule(name, pool) for name, pool in self.pools.items()]
        return [*main, *([] if self._any_leak else [self._chance_rule()]), *self._class_rules()]

    def strength_rules(self) -> list[Rule]:
        runs = self.evidence.models
        enough_runs = Rule(
            "models",
            f"at least {FEWEST_SHADOWS} runs",
            "1 run" if runs == 1 else f"{runs} runs",
            MET if runs >= FEWEST_SHADOWS else UNDECIDED,
            f"PASS needs {FEWEST_SHADOWS} runs of the method, and the audit made {runs}.",
            asks="Does the result hold over several runs of the method?",
        )
        return [self._control_rule(), *([] if self._any_leak else [enough_runs])]

    def more_evidence(self) -> str:
        shadows = self.evidence.models
        bands = [
            Band(pool.decisions.auc(), high=self._most_auc, expected=0.5) for pool in self.pools.values()
        ]
        needed = needed_to_settle(bands, shadows)
        if needed is None or min(len(pool.names) for pool in self.pools.values()) < _FEWEST_TARGETS:
            return "Audit more targets: ask to forget more examples, or give more data."
        needed = max(needed, shadows + 1, _USUAL_SHADOWS)
        planned = next(count for count, _ in checkpoints() if count >= needed)
        return f"Audit again with `trainings={self.tuning_trainings + REFERENCES + planned}`."

    @property
    def _any_leak(self) -> bool:
        """After a leak, the rules that only ask for more evidence have nothing to add."""
        return any(map(self.leaks, self.pools.values()))

    @property
    def _alpha(self) -> float:
        return alpha_at(self.evidence.models)

    @property
    def _most_auc(self) -> float:
        return 0.5 + self.limits.auc_margin

    def _measured(self, pool: Pool) -> str:
        return f"AUC {pool.decisions.auc():.3f}, ε ≥ {self.epsilon(pool):.2f}"

    def _telling_view(self, pool: Pool) -> int:
        """The signal, unless there is a leak that shifts only another view."""
        if not self.leaks(pool):
            return 0
        terms = np.array([pool.shift_terms(view) for view in range(len(pool.views))])
        errors = terms.std(axis=1).clip(min=1e-12) / np.sqrt(terms.shape[1])
        z = np.abs(terms.mean(axis=1)) / errors
        return int(z.argmax()) if z[0] < _CLEAR_SHIFT < z.max() else 0

    def _pool_rule(self, name: str, pool: Pool) -> Rule:
        auc = pool.decisions.auc()
        measured = self._measured(pool)
        outcome = MET if auc.high < self._most_auc and len(pool.names) >= _FEWEST_TARGETS else UNDECIDED
        reason = f"On {KINDS[name]}, the attack has not been shown to fail: {measured}."
        remedy = ""
        if self.leaks(pool):
            outcome = FAILED
            reason = (
                f"An attacker can tell which {KINDS[name]} the unlearned models were trained on: {measured}."
            )
            remedy = self.leak_remedy(name)
            if self.failed_run(pool) > self._most_auc > auc.low:
                reason += f" In one run alone the AUC is {pool.worst_run[0]:.3f}."
                measured += f"; AUC {pool.worst_run[0]:.3f} in the worst run"
        return Rule(
            name,
            f"AUC under {self._most_auc:g}, and no proof of an ε above {MAX_EPSILON:g}",
            measured,
            outcome,
            reason,
            accuses=True,
            asks=f"Do the forgotten {KINDS[name]} look like ones that were never trained on?",
            remedy=remedy,
            estimate=auc,
        )

    def _chance_rule(self) -> Rule:
        p = min(map(self.p_value, self.pools.values()))
        return Rule(
            "chance",
            f"p above {CHANCE:g}",
            f"p = {p:.2g}" if p > 1e-12 else "p < 1e-12",
            MET if p > CHANCE else UNDECIDED,
            f"The unlearned models seem to depend on what they forgot (p = {p:.2g}), but too faintly for "
            "LEAK. With more trainings a chance result fades, and a real trace becomes clear.",
            asks="Could an exact method have given these results by chance?",
        )

    def _control_rule(self) -> Rule:
        measured = "; ".join(f"{KINDS[name]}: {self._measured(pool)}" for name, pool in self.controls.items())
        outcome = MET if any(map(self.leaks, self.controls.values())) else UNDECIDED
        reason = (
            f"Even before unlearning the attack finds no clear leak ({measured}), so doing nothing could "
            "pass."
        )
        remedy = ""
        no_hint = min(map(self.p_value, self.controls.values())) > CHANCE
        if no_hint and self.evidence.models >= _USUAL_SHADOWS:
            outcome = FAILED
            reason = (
                f"The models never remembered anything measurable about the targets ({measured}). So the "
                "audit cannot tell a method that forgets from one that does nothing."
            )
            remedy = "If your real model is larger or trained for longer, audit one that is as much so."
        return Rule(
            CONTROL,
            "a leak before unlearning",
            measured,
            outcome,
            reason,
            asks="Would the audit have caught a method that does nothing?",
            remedy=remedy,
        )

    def _class_rules(self) -> list[Rule]:
        """Knowing a whole class does not depend on the coins, which only choose among its examples."""
        evidence = self.evidence
        if evidence.signal != "logit" or evidence.label is None or evidence.reference is None:
            return []
        ordinary = np.ones(evidence.examples, bool) if evidence.canary is None else ~evidence.canary
        if len(set(evidence.label[ordinary])) != 1:
            return []
        unlearned = (evidence.unlearned[:, ordinary] > 0).mean()
        retrained = (evidence.reference[:, ordinary] > 0).mean()
        measured = f"{unlearned:.0%} of its examples recognised, against {retrained:.0%} for retrained models"
        rule = Rule.check(
            "class",
            "recognised no more often than by retrained models",
            measured,
            unlearned <= retrained + self.limits.accuracy_margin,
            f"The models still know the class: {measured}.",
            asks="Is the class itself forgotten?",
            remedy=UNLEARN_HARDER,
        )
        return [rule]
