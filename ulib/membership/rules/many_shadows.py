"""The verdict on evidence of many shadows, from which each example's own distribution is learnt."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from ulib.membership.attacks.decisions import Decisions
from ulib.membership.attacks.decoys import trace
from ulib.membership.attacks.games import play, play_own
from ulib.membership.attacks.holdout import MissingInput
from ulib.membership.attacks.subgroups import Subgroups, subgroup_tests
from ulib.membership.attacks.trace import shadow_shift_terms
from ulib.membership.evidence import Evidence
from ulib.membership.rules.findings import RETRAIN_CONTROL, UNLEARN_HARDER, Findings, Trace
from ulib.membership.rules.limits import CONTROL, FPR, Limits, headline
from ulib.report.planning import Band, needed_to_settle
from ulib.report.verdict import FAILED, MET, UNDECIDED, Rule

PRIVACY = "ruli_privacy"
SUBGROUP_ALPHA = 0.01  # for each kind of subgroup
_NEGATIVES_TO_PASS = 1000  # about what keeps the interval of a null TPR under 3%


def retrain_control(retraining: Evidence, limits: Limits) -> list[Rule]:
    """The rule that the audit does not accuse exact `retraining`, if that has enough models to attack."""
    try:
        game = play(retraining, PRIVACY)
    except MissingInput:
        return []
    rule = Rule.check(
        RETRAIN_CONTROL,
        "no leak after exact retraining",
        headline(game),
        limits.place(game) != "outside",
        f"The attack accuses exact retraining too ({headline(game)}), so this audit can neither accuse nor "
        "clear.",
        asks="Does the audit find no leak after exact retraining?",
        remedy="Check that your training and your factory keep nothing from one call to the next.",
    )
    return [rule]


@dataclass(frozen=True, eq=False)
class ManyShadowsFindings(Findings):
    """`played` holds attacks that were run on this evidence already."""

    played: Mapping[str, Decisions] = field(default_factory=dict)

    @cached_property
    def games(self) -> dict[str, Decisions]:
        """Empty if there are too few models to learn any example."""
        games = {}
        with suppress(MissingInput):
            games = {name: self._play(name) for name in (PRIVACY, self._against_retraining, "lira_transfer")}
            games[CONTROL] = self.played.get(CONTROL) or play(self.evidence.doing_nothing(), PRIVACY)
            games["other_classes"] = self._play("other_classes")
        return games

    @cached_property
    def own_games(self) -> dict[str, Decisions]:
        return play_own(self.evidence, self.attacks)

    @cached_property
    def subgroups(self) -> dict[str, Subgroups]:
        return subgroup_tests(self.evidence) if self.games else {}

    def design_traces(self) -> dict[str, Trace]:
        after, before = map(shadow_shift_terms, (self.evidence, self.evidence.doing_nothing()))
        share = trace(after, before, paired=True)
        return {PRIVACY: Trace(share, "the audited examples")}

    def leak_rules(self) -> list[Rule]:
        if not self.games:
            return []
        rules = [self._privacy_rule(), self._retraining_rule()]
        if "other_classes" in self.games:
            rules.append(self._other_classes_rule())
        rules += [self._subgroup_rule(kind, tests) for kind, tests in self.subgroups.items()]
        return [*rules, self._transfer_rule()]

    def strength_rules(self) -> list[Rule]:
        fewest = self.limits.min_models
        models = self.games[PRIVACY].models if self.games else self.evidence.models
        reason = f"PASS needs at least {fewest} models, and {models} were audited."
        remedy = ""
        if not self.games and models >= fewest:
            reason = (
                "No example is forgotten by some models and never seen by others often enough to attack it."
            )
            remedy = "Vary between the models which examples are forgotten, and which are never trained on."
        enough_models = Rule(
            "models",
            f"at least {fewest} models",
            str(models),
            MET if self.games and models >= fewest else UNDECIDED,
            reason,
            asks="Were enough models audited?",
            remedy=remedy,
        )
        return [self._control_rule(), enough_models] if self.games else [enough_models]

    def more_evidence(self) -> str:
        undecided = {name: game for name, game in self.games.items() if self.outcome(game) == UNDECIDED}
        forecasts = [
            self._models_to_settle(game, is_control=name == CONTROL)
            for name, game in (undecided | self.own_games).items()
            if name not in ("lira_transfer", "other_classes")
        ]
        if None in forecasts:
            return (
                "Audit more examples. It would take over 100 times as many shadows to settle it with these."
            )
        needed = max(self.limits.min_models, self.evidence.models + 1, *filter(None, forecasts))
        return f"Audit about {3 * math.ceil(needed / 3)} shadows in all. More examples help too."

    @property
    def _against_retraining(self) -> str:
        return "ruli_efficacy" if self.evidence.retrained is None else "retrain_gap"

    def _play(self, attack: str) -> Decisions:
        return self.played.get(attack) or play(self.evidence, attack)

    def _models_to_settle(self, game: Decisions, is_control: bool) -> int | None:
        auc = game.auc()
        tpr = game.tpr(FPR)
        if tpr.status != "ok":
            return math.ceil(game.models * _NEGATIVES_TO_PASS / max(game.negatives, 1))
        looks_null = not is_control and auc.low <= 0.5 <= auc.high and tpr.low <= FPR
        expected = (0.5, FPR) if looks_null else (None, None)
        bands = [Band(*band, value) for band, value in zip(self.limits.bands(game), expected, strict=True)]
        return needed_to_settle(bands, game.models)

    def _game_rule(self, name: str, asks: str, finding: str, remedy: str, accuses: bool) -> Rule:
        game = self.games[name]
        outcome = self.outcome(game)
        reason = f"{finding}: {headline(game)}."
        if outcome == UNDECIDED:
            reason = (
                f"The attack `{name}` lies neither clearly inside the limits nor outside: {headline(game)}."
            )
            remedy = ""
        return Rule(
            name, str(self.limits), headline(game), outcome, reason, accuses, asks, remedy, game.auc()
        )

    def _privacy_rule(self) -> Rule:
        return self._game_rule(
            PRIVACY,
            asks="Do the forgotten examples look like ones that were never trained on?",
            finding="An attacker can tell forgotten examples from ones that the model never saw",
            remedy=self.leak_remedy(PRIVACY),
            accuses=True,
        )

    def _retraining_rule(self) -> Rule:
        """It cannot accuse, because to differ from one way of retraining is not to remember."""
        remedy = "Run the audit of few trainings, which tells a leak from a mere difference in training."
        if self.evidence.retrained is None:
            remedy = (
                "Add `retrained` signals to the evidence. Without them, exact retraining can fail this rule."
            )
        return self._game_rule(
            self._against_retraining,
            asks="Does the model answer on the forgotten examples as a model that never saw them does?",
            finding="On the forgotten examples, the unlearned model differs from one that never saw them",
            remedy=remedy,
            accuses=False,
        )

    def _other_classes_rule(self) -> Rule:
        rule = self._game_rule(
            "other_classes",
            asks="Do the probabilities of the other classes give nothing away?",
            finding="The probabilities of the other classes tell forgotten examples from ones never seen",
            remedy=UNLEARN_HARDER,
            accuses=True,
        )
        return rule._replace(needs="no leak", outcome=FAILED if rule.outcome == FAILED else MET)

    def _subgroup_rule(self, kind: str, tests: Subgroups) -> Rule:
        auc = tests.auc[tests.worst]
        leaks = tests.corrected_p < SUBGROUP_ALPHA and abs(auc - 0.5) > self.limits.auc_margin
        measured = f"AUC {auc:.3f} at worst, p = {tests.corrected_p:.2g} after correction"
        plural = "classes" if kind == "class" else f"{kind}s"
        reason = f"The leak shows in {tests.stands_out.sum():,} of the {len(tests.p):,} {plural} taken alone"
        if kind != "example":  # an example's name may be a person's, so it stands only in a table
            reason += f", and most clearly in {kind} {tests.names[tests.worst]}"
        return Rule.check(
            f"one_{kind}",
            "no leak",
            measured,
            not leaks,
            f"{reason}: {measured}.",
            accuses=True,
            asks=f"Is each {kind} free of a leak, taken alone?",
            remedy=self.leak_remedy(PRIVACY),
        )

    def _transfer_rule(self) -> Rule:
        game = self.games["lira_transfer"]
        return Rule.check(
            "lira_transfer",
            "nothing above chance",
            headline(game),
            not (game.auc().low > 0.5 or game.tpr(FPR).low > FPR),
            f"Some forgotten examples still look as they did when they were trained on: {headline(game)}.",
            asks="Has every forgotten example stopped looking trained on?",
            remedy="Check that the method acts on every example of a request.",
        )

    def _control_rule(self) -> Rule:
        game = self.games[CONTROL]
        outcome = {"outside": MET, "inside": FAILED}.get(self.limits.place(game), UNDECIDED)
        reason = (
            f"Even before unlearning the attack finds no clear leak ({headline(game)}), so doing nothing "
            "could pass."
        )
        remedy = ""
        if outcome == FAILED:
            reason = (
                f"The models never remembered anything measurable about these examples ({headline(game)}). "
                "So the audit cannot tell a method that forgets from one that does nothing."
            )
            remedy = "Run the audit of few trainings, whose canaries are easier to remember."
        return Rule(
            CONTROL,
            "a leak before unlearning",
            headline(game),
            outcome,
            reason,
            asks="Would the audit have caught a method that does nothing?",
            remedy=remedy,
        )
