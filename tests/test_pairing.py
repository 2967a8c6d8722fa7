import numpy as np
import pytest

from inco.stages.pair import PairSpec

END = 2


def candidate(reward, text="", length=3, prompt=20):
    ids = [10 + sum(text.encode())] * (length - 1) + [END]
    return {
        "reward": reward,
        "response": text,
        "prompt_ids": np.arange(prompt),
        "response_ids": np.array(ids),
    }


def mark(candidates, truncation="room", pairing="best_and_worst"):
    limits = {"max_length": 2048, "max_prompt_length": 1800, "truncation": truncation}
    return PairSpec(prompts=None, sources=(), pairing=pairing, **limits).mark_pair(candidates)


def test_the_best_meets_the_worst_and_the_lowest_index_wins_a_tie():
    rows = [candidate(r, str(i), length=i + 2) for i, r in enumerate([0.5, 0.9, 0.1, 0.9, 0.1])]

    assert mark(rows) is None
    assert [row["role"] for row in rows] == ["", "chosen", "rejected", "", ""]


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        ([], "prompt_too_long"),
        ([candidate(0.5, "a"), candidate(0.5, "b")], "tie"),
        ([candidate(0.5, "a"), candidate(0.5, "a")], "identical"),
        ([candidate(1, "a"), candidate(0, "") | {"response_ids": np.array([])}], "empty"),
    ],
)
def test_a_prompt_without_a_preference_is_dropped_with_its_reason(rows, reason):
    assert mark(rows) == reason
    assert not any(row["role"] for row in rows)


@pytest.mark.parametrize(
    ("external", "reason", "roles"),
    [
        (0.3, None, ["", "rejected", "chosen"]),  # although an on-policy sample is better
        (0.1, "tie", ["", "", ""]),
        (0.0, "external_lower", ["", "", ""]),
    ],
)
def test_the_constrained_rule_forces_the_external_response_to_win(external, reason, roles):
    rows = [candidate(0.9, "a"), candidate(0.1, "b"), candidate(external, "c")]

    assert mark(rows, pairing="external_and_worst") == reason
    assert [row["role"] for row in rows] == roles


def test_responses_that_differ_only_past_the_cut_make_no_pair():
    rows = [candidate(1, "a", length=3000), candidate(0, "a", length=4000) | {"response": "b"}]

    assert mark(rows) == "identical"


def test_each_response_is_cut_to_the_room_left_and_a_cut_one_has_no_end_token():
    rows = [candidate(1, "a", length=5000), candidate(0, "b", length=600)]

    assert mark(rows) is None

    assert [len(row["response_ids"]) for row in rows] == [2028, 600]
    assert [END in row["response_ids"] for row in rows] == [False, True]
    assert [row["cut"] for row in rows] == [True, False]


@pytest.mark.parametrize(
    ("prompt", "length", "kept_prompt", "kept"),
    [(20, 5000, 20, [248, 248]), (1900, 300, 1800, [248, 248]), (1900, 100, 1900, [100, 100])],
)
def test_simpo_truncation_keeps_the_prompts_end_and_then_248_tokens(
    prompt, length, kept_prompt, kept
):
    rows = [candidate(1, "a", length, prompt), candidate(0, "b", min(length, 600), prompt)]

    assert mark(rows, "simpo") is None

    assert rows[0]["prompt_ids"].tolist() == list(range(prompt - kept_prompt, prompt))
    assert [len(row["response_ids"]) for row in rows] == kept
