"""Did the model really forget? Audits of machine unlearning, with intervals and controls."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ulib.behavior.coverage import coverage, select_tests
    from ulib.causal import fuzz
    from ulib.errors import UlibError
    from ulib.membership import Canaries, Evidence, attack, plant, verify
    from ulib.membership.method.audit import audit
    from ulib.membership.model.audit import audit_model
    from ulib.report import Report

__version__ = "0.1.0"
__all__ = [
    "Canaries",
    "Evidence",
    "Report",
    "UlibError",
    "attack",
    "audit",
    "audit_model",
    "coverage",
    "fuzz",
    "plant",
    "select_tests",
    "verify",
]

# PyTorch takes seconds to import, so each name loads its package on first use.
_HOMES = {
    "Canaries": "membership",
    "Evidence": "membership",
    "Report": "report",
    "UlibError": "errors",
    "attack": "membership",
    "audit": "membership",
    "audit_model": "membership",
    "coverage": "behavior",
    "fuzz": "causal",
    "plant": "membership",
    "select_tests": "behavior",
    "verify": "membership",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ulib' has no attribute {name!r}")
    return getattr(import_module(f"ulib.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
