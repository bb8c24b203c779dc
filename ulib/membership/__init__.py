"""Membership audits: schedules of shadow models give `Evidence`, and attacks are functions of it."""

from ulib.membership.attacks.decisions import Decisions
from ulib.membership.attacks.epsilon import Epsilons, per_example_epsilon
from ulib.membership.attacks.games import play
from ulib.membership.attacks.logistic import logistic_accuracy
from ulib.membership.attacks.offline import offline_lira
from ulib.membership.attacks.update_leak import UpdateLeak, update_leakage
from ulib.membership.attacks.words import bag_of_words
from ulib.membership.canaries.planted import Canaries, plant
from ulib.membership.canaries.verification import verify
from ulib.membership.design.experiment import Experiment, Outcome
from ulib.membership.design.plan import write_plan
from ulib.membership.design.rounds import forget_in_rounds
from ulib.membership.design.schedule import Schedule
from ulib.membership.design.targets import TargetSetting, difficulty, target_settings, vulnerability
from ulib.membership.design.tuning import Tuning, tune
from ulib.membership.evidence import FORGET, OUT, RETAIN, UNOBSERVED, Evidence
from ulib.membership.method.attack import attack
from ulib.membership.method.audit import audit
from ulib.membership.model.audit import audit_model
from ulib.membership.report.figures import plot_epsilon, plot_roc, plot_rocs, plot_trends
from ulib.membership.report.games import Games
from ulib.membership.rules.decide import Verdict, decide
from ulib.membership.rules.limits import Limits

__all__ = [
    "FORGET",
    "OUT",
    "RETAIN",
    "UNOBSERVED",
    "Canaries",
    "Decisions",
    "Epsilons",
    "Evidence",
    "Experiment",
    "Games",
    "Limits",
    "Outcome",
    "Schedule",
    "TargetSetting",
    "Tuning",
    "UpdateLeak",
    "Verdict",
    "attack",
    "audit",
    "audit_model",
    "bag_of_words",
    "decide",
    "difficulty",
    "forget_in_rounds",
    "logistic_accuracy",
    "offline_lira",
    "per_example_epsilon",
    "plant",
    "play",
    "plot_epsilon",
    "plot_roc",
    "plot_rocs",
    "plot_trends",
    "target_settings",
    "tune",
    "update_leakage",
    "verify",
    "vulnerability",
    "write_plan",
]
