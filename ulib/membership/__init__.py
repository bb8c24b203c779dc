"""Membership audits: schedules of shadow models give `Evidence`, and attacks are functions of it."""

from ulib.membership.evidence import FORGET, OUT, RETAIN, UNOBSERVED, Evidence

__all__ = [
    "FORGET",
    "OUT",
    "RETAIN",
    "UNOBSERVED",
    "Evidence",
]
