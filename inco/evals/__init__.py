"""Evaluations: from judged answers to reported scores."""
