"""What many models said about many examples, in memory and in files. Every attack is a function of it."""

from ulib.membership.evidence.evidence import FEW_TRAININGS, MANY_SHADOWS, Evidence
from ulib.membership.evidence.roles import FORGET, OUT, RETAIN, UNOBSERVED

__all__ = ["FEW_TRAININGS", "FORGET", "MANY_SHADOWS", "OUT", "RETAIN", "UNOBSERVED", "Evidence"]
