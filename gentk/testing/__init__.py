"""The conformance checks, for `gentk plugin check` and for pytest."""

from gentk.testing.checks import CHECKS, Checker, CheckSkippedError, ConformanceError

__all__ = ["CHECKS", "CheckSkippedError", "Checker", "ConformanceError"]
