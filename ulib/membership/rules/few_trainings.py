"""The verdict on evidence of few trainings, what it could have caught, and what would settle it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from ulib.errors import UlibError
from ulib.membership.attacks.decisions import Decisions
from ulib.membership.attacks.games import Attack, play_own
from ulib.membership.attacks.holdout import MissingInput
from ulib.membership.attacks.pooled import POOLED_SHARE, RUN_SHARE, Pool, pools
from ulib.membership.design.coins import alpha_at, planned_looks
from ulib.membership.evidence import Evidence
from ulib.membership.rules.limits import CONTROL, Limits, accuracy_rule, game_rule
from ulib.report import Estimate
from ulib.report.verdict import FAILED, MET, UNDECIDED, Rule, fold

MAX_EPSILON, FEWEST_SHADOWS, CHANCE = 0.5, 3, 0.05
KINDS = {"pooled": "ordinary targets", "pooled_canaries": "canaries"}
_SHARES = (0.005, 0.01, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5, 0.7, 1.0)
_DRAWS, _MISSES = 40, 2
_FEWEST_TARGETS = 20  # fewer can give an interval of no width
_USUAL_SHADOWS = 6
_SPARE = 1.5  # a rerun's estimate will differ from this one


@dataclass(frozen=True, eq=False)
class Findings:
    """Both pools after unlearning and before, and the rules that they meet."""

    evidence: Evidence
    limits: Limits
    attacks: Sequence[Attack] = ()
    further: Sequence[Rule] = ()

    @cached_property
    def pools(self) -> dict[str, Pool]:
        try:
            return pools(self.evidence)
        except MissingInput as error:
            raise UlibError(f"This evidence has `reference` signals, so {error}") from None

    @cached_property
    def controls(self) -> dict[str, Pool]:
        return pools(self.evidence, before=True)

    @cached_property
    def own(self) -> dict[str, Decisions]:
        """The user's attacks. As for ours, only the targets are clusters."""
        return play_own(replace(self.evidence, group=np.zeros(self.evidence.models)), self.attacks)

    @cached_property
    def verdict(self) -> str:
        return fold(self.rules).verdict

    @property
    def trainings(self) -> int:
        return self.evidence.models + (0 if self.evidence.reference is None else len(self.evidence.reference))

    def p_value(self, pool: Pool, times: float = 1) -> float:
        """Corrected for the views, the tests and the pools."""
        return min(1.0, len(self.pools) * pool.p_value(times))

    def epsilon(self, pool: Pool, times: float = 1, views: list[int] | slice = slice(None)) -> float:
        return pool.bets.epsilon(POOLED_SHARE * self._alpha(times) / len(self.pools), times, views)

    def leaks(self, pool: Pool, times: float = 1) -> bool:
        """Whether a pool is clearly beyond the limits, or would be with `times` the evidence."""
        auc = pool.decisions.auc()
        low = max(auc.value - (auc.value - auc.low) / np.sqrt(times), self.failed_run(pool))
        high = low > 0.5 + self.limits.auc_margin
        return self.p_value(pool, times) <= self._alpha(times) and (
            high or self.epsilon(pool, times) > MAX_EPSILON
        )

    def trace(self, name: str) -> Estimate:
        """(AUC − ½) as a share of the originals'. The interval takes both AUCs' ends, so it is wide."""
        after, before = self.pools[name].decisions.auc(), self.controls[name].decisions.auc()
        if not before.low > 0.5:
            return Estimate(status="undefined")
        ends = [(top - 0.5) / (bottom - 0.5) for top in after[1:3] for bottom in before[1:3]]
        return Estimate((after.value - 0.5) / (before.value - 0.5), min(ends), max(ends))

    def headline(self, pool: Pool) -> str:
        return f"AUC {pool.decisions.auc():.3f}, ε ≥ {self.epsilon(pool):.2f}"

    @cached_property
    def rules(self) -> list[Rule]:
        shadows = self.evidence.models
        p = min(map(self.p_value, self.pools.values()))
        before = "; ".join(f"{KINDS[name]} {self.headline(pool)}" for name, pool in self.controls.items())
        rules = [
            *(self._pool_rule(name, pool) for name, pool in self.pools.items()),
            *(game_rule(name, decisions, self.limits) for name, decisions in self.own.items()),
            Rule.check(
                "chance",
                f"p above {CHANCE:g}",
                f"p = {p:.2g}",
                p > CHANCE,
                f"The unlearned models do seem to depend on what they forgot (p = {p:.2g}).",
            ),
            Rule.check(
                CONTROL,
                "a leak before unlearning",
                before,
                any(map(self.leaks, self.controls.values())),
                f"Even the original models show no clear leak ({before}), so doing nothing could pass.",
            ),
            Rule.check(
                "models",
                f"at least {FEWEST_SHADOWS}",
                str(shadows),
                shadows >= FEWEST_SHADOWS,
                f"PASS needs {FEWEST_SHADOWS} runs of the method, and it saw {shadows}.",
            ),
        ]
        return rules + self.faults

    @cached_property
    def faults(self) -> list[Rule]:
        """The rules that no further training would mend."""
        evidence, rules = self.evidence, list(self.further)
        if evidence.accuracy is not None and evidence.reference_accuracy is not None:
            ours, theirs = evidence.accuracy.mean(), evidence.reference_accuracy.mean()
            rule = accuracy_rule(ours, theirs, self.limits, whose="the references'")
            rules.append(rule._replace(outcome=MET) if ours > theirs else rule)  # a better recipe is no fault
        ordinary = np.ones(evidence.examples, bool) if evidence.canary is None else ~evidence.canary
        if (
            evidence.signal == "logit"
            and evidence.label is not None
            and len(set(evidence.label[ordinary])) == 1
        ):
            # Knowing a class does not depend on the coins, which only choose among its examples.
            assert evidence.reference is not None
            ours, theirs = ((one[:, ordinary] > 0).mean() for one in (evidence.unlearned, evidence.reference))
            measured = f"{ours:.0%} against {theirs:.0%}"
            reason = (
                "The models still know the class: they give it to more of its examples than Retrain does "
                f"({measured})."
            )
            rules.append(
                Rule.check(
                    "class",
                    "known no better than by Retrain",
                    measured,
                    ours <= theirs + self.limits.accuracy_margin,
                    reason,
                )
            )
        return rules

    def skipped_share(self) -> float | None:
        """The least share of skipped requests that would have withheld PASS in 95% of simulated audits."""
        rng = np.random.default_rng(0)
        for share in _SHARES:
            draws = (
                {name: rng.random(pool.heads.shape) < share for name, pool in self.pools.items()}
                for _ in range(_DRAWS)
            )
            misses = (1 for skipped in draws if not self._caught(skipped))
            if len(list(islice(misses, _MISSES + 1))) <= _MISSES:
                return share
        return None

    def exposed_examples(self) -> int | None:
        """The fewest targets, the most memorised first, that would withhold PASS if never unlearned."""
        name = next(iter(self.pools))
        before = self.controls[name]
        memorised = (before.surprise[..., 0] * before.heads).sum(0) / before.heads.sum(0).clip(min=1)
        place = np.argsort(np.argsort(-memorised))
        counts = np.unique(np.geomspace(1, len(place), 60).round().astype(int))
        return next((int(count) for count in counts if self._caught({name: place < count})), None)

    def settling_shadows(self) -> int | None:
        """The first later look at which the verdict should be clear, if the estimates hold."""
        shadows = self.evidence.models
        suspect = min(map(self.p_value, self.pools.values())) <= CHANCE
        controls = [pool for pool in self.controls.values() if self.p_value(pool) <= CHANCE]  # not mere noise
        if min(len(pool.names) for pool in self.pools.values()) < _FEWEST_TARGETS and not suspect:
            return None
        if not controls and shadows < _USUAL_SHADOWS:  # too early to say that there is nothing to forget
            return _USUAL_SHADOWS
        widths = [pool.decisions.auc().high - pool.decisions.auc().value for pool in self.pools.values()]
        for planned in (count for count, _ in planned_looks() if shadows < count <= 100 * shadows):
            times = planned / shadows
            if suspect and any(self.leaks(pool, times) for pool in self.pools.values()):
                return planned
            narrow = _SPARE * np.max(widths) / np.sqrt(times) < self.limits.auc_margin
            if (
                not suspect
                and narrow
                and planned >= FEWEST_SHADOWS
                and any(self.leaks(pool, times) for pool in controls)
            ):
                return planned
        return None

    def _alpha(self, times: float) -> float:
        return alpha_at(round(self.evidence.models * times))

    def failed_run(self, pool: Pool) -> float:
        """The low end of the worst run's AUC, or 0 unless that run alone would be a finding."""
        auc, p = pool.worst_run
        return auc.low if p * len(self.pools) <= RUN_SHARE * self._alpha(1) else 0.0

    def _pool_rule(self, name: str, pool: Pool) -> Rule:
        limit, measured = 0.5 + self.limits.auc_margin, self.headline(pool)
        inside = pool.decisions.auc().high < limit and len(pool.names) >= _FEWEST_TARGETS
        outcome = FAILED if self.leaks(pool) else MET if inside else UNDECIDED
        reason = f"On {KINDS[name]} the AUC is not yet clearly under {limit:g}: {measured}."
        if outcome == FAILED:
            reason = f"The unlearned models give away which {KINDS[name]} they were trained on: {measured}."
            if self.failed_run(pool) > limit > pool.decisions.auc().low:
                reason += f" In one run alone the AUC is {pool.worst_run[0]:.3f}."
        return Rule(
            name, f"AUC under {limit:g}, ε at most {MAX_EPSILON:g}", measured, outcome, reason, accuses=True
        )

    def _caught(self, skipped: dict[str, np.ndarray]) -> bool:
        """Whether the bet on the signal alone speaks, once these heads read as they did before unlearning."""
        for name, chosen in skipped.items():
            pool, before = self.pools[name], self.controls[name].readings[..., :1]
            after, tails = pool.readings[..., :1], ~pool.heads
            scale = after[tails].std() / max(before[tails].std(), 1e-9)
            untouched = (before - before[tails].mean()) * scale + after[tails].mean()
            mixed = replace(
                pool.only([0]), readings=np.where((chosen & pool.heads)[..., None], untouched, after)
            )
            stake = 0.5 if len(pool.views) > 1 else 1  # what is left for the signal beside the other views
            if stake * np.exp(mixed.bets.log_wealth(0).max().clip(max=50)) * CHANCE * POOLED_SHARE >= len(
                self.pools
            ):
                return True
        return False
