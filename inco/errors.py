"""The one exception that is shown without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Something that the user can put right. The message names the cause and the fix."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The choice nearest to a mistyped word, or all choices if none is near."""
    choices = sorted(choices)
    near = difflib.get_close_matches(word, choices, n=1, cutoff=0.7)
    return f"Did you mean {near[0]}?" if near else f"Choose from: {', '.join(choices)}."
