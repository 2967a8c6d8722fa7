"""What could teach a model something other than quality: length, and stock openings."""

from collections import Counter
from collections.abc import Iterable
from statistics import fmean

from inco.work import Row

COMMONEST = 5


def audit(samples: Iterable[Row]) -> Row:
    """From the rows of samples.jsonl, in which a prompt's candidates stand together."""
    lengths: dict[str, list[int]] = {"chosen": [], "rejected": []}
    prefixes: Counter[str] = Counter()
    for row in samples:
        if row["role"]:
            lengths[row["role"]].append(len(row["response"]))
        if row["source"] == "continuation":
            prefixes[row["prefix"]] += 1
    chosen, rejected = lengths.values()
    longer: list[int] = [a > b for a, b in zip(chosen, rejected, strict=True)]
    means = {"chosen_characters": chosen, "rejected_characters": rejected, "chosen_longer": longer}
    common = [[text, n / prefixes.total()] for text, n in prefixes.most_common(COMMONEST)]
    figures = {name: fmean(values) if values else None for name, values in means.items()}
    return figures | {"commonest_prefixes": common}
