"""The parity tools: comparing two tensors, two backends, or a raw buffer and the values that it should hold."""

from layoutkit.comparison.report import Mismatch, Report
from layoutkit.dispatch.checked import Unchecked
from layoutkit.parity.functions import cross_check
from layoutkit.parity.outcomes import Outcome, check_case, check_cases
from layoutkit.parity.values import compare, identify

__all__ = [
    "Mismatch",
    "Outcome",
    "Report",
    "Unchecked",
    "check_case",
    "check_cases",
    "compare",
    "cross_check",
    "identify",
]
