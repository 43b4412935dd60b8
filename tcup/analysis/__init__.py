"""Answers from a finished sweep: comparisons, a choice, figures and a report."""
