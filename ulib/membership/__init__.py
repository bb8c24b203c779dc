"""Membership audits: schedules of shadow models give `Evidence`, and attacks are functions of it."""

from ulib.membership.attack_report import attack
from ulib.membership.attacks import play
from ulib.membership.audit import audit
from ulib.membership.audit_model import audit_model
from ulib.membership.decisions import Decisions
from ulib.membership.difficulty import difficulty
from ulib.membership.epsilon import Epsilons, per_example_epsilon
from ulib.membership.evidence import FORGET, OUT, RETAIN, UNOBSERVED, Evidence
from ulib.membership.experiment import Experiment, Outcome
from ulib.membership.iterative import forget_in_rounds
from ulib.membership.logistic import logistic_accuracy
from ulib.membership.offline import offline_lira
from ulib.membership.roc import plot_roc
from ulib.membership.schedule import Schedule
from ulib.membership.targets import TargetSetting, target_settings, vulnerability
from ulib.membership.tuning import Tuning, tune
from ulib.membership.update_leak import UpdateLeak, update_leakage
from ulib.membership.verdict import Limits, Verdict, decide

__all__ = [
    "FORGET",
    "OUT",
    "RETAIN",
    "UNOBSERVED",
    "Decisions",
    "Epsilons",
    "Evidence",
    "Experiment",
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
    "decide",
    "difficulty",
    "forget_in_rounds",
    "logistic_accuracy",
    "offline_lira",
    "per_example_epsilon",
    "play",
    "plot_roc",
    "target_settings",
    "tune",
    "update_leakage",
    "vulnerability",
]
