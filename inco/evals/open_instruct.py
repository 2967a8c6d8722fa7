"""open-instruct's comparison, behind the figures that are reported under its name."""

import string

_PUNCTUATION = str.maketrans("", "", string.punctuation)


def loosely_equal(answer: str, target: str) -> bool:
    """Without case and punctuation, so -10 equals 10 and one bracket equals another."""
    return answer.lower().translate(_PUNCTUATION) == target.lower().translate(_PUNCTUATION)
