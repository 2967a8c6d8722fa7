"""ArmoRM on a tiny checkpoint with its tensor names, against the published formula."""

import pytest
import tiny
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer, LlamaModel

from inco.chat import turn
from inco.errors import UserError
from inco.rewards.specs import ArmoRMReward, ClassifierReward

PROMPTS = [
    [turn("user", "Hi")],
    [turn("user", "Name a river that is long.")],
    [turn("system", "s"), turn("user", "a"), turn("assistant", "b"), turn("user", "Why?")],
]
ITEMS = [(prompt, text) for prompt in PROMPTS for text in ("", "No.", "The Nile flows north.")]


@pytest.fixture
def folder(tmp_path):
    return tiny.save_armorm(tmp_path)


def rewards(folder, items, dtype="float32"):
    reward = ArmoRMReward(model=tiny.model(folder), dtype=dtype).load("cpu")
    return reward.score([({"messages": m}, text) for m, text in items], lambda share: None)


def by_formula(folder, ids):
    """The gate reads the start of the last run of ids that closes a turn and opens the answer."""
    head = load_file(folder / "model.safetensors")
    opening = "<eot><head>assistant</head>\n\n"
    pattern = AutoTokenizer.from_pretrained(folder).encode(opening, add_special_tokens=False)
    states = LlamaModel.from_pretrained(folder)(torch.tensor([ids])).last_hidden_state[0]
    x = states[max(j for j in range(len(ids)) if ids[j : j + len(pattern)] == pattern)]
    for n in range(4):
        x = head[f"gating.layers.{n}.weight"] @ x + head[f"gating.layers.{n}.bias"]
        x = x.clamp(min=0) if n < 3 else x
    gate = torch.softmax(x / 10, 0) * head["gating.logit_scale"]
    r = head["regression_layer.weight"] @ states[-1]
    return (gate * (r @ head["reward_transform_matrix"])).sum().item()


def dialogue(folder, messages, text):
    turns = [*messages, turn("assistant", text)]
    return AutoTokenizer.from_pretrained(folder).apply_chat_template(turns)["input_ids"]


def test_a_batch_scores_as_the_formula_does_one_at_a_time(folder):
    scores = [score["reward"] for score in rewards(folder, ITEMS)]

    expected = [by_formula(folder, dialogue(folder, *item)) for item in ITEMS]
    assert scores == pytest.approx(expected, abs=1e-4)
    assert torch.tensor(scores).sort().values.diff().min() > 2e-4  # so no two pass for each other


def test_under_a_bfloat16_backbone_the_head_is_in_float32(folder):
    coarse, fine = (
        [s["reward"] for s in rewards(folder, ITEMS, d)] for d in ("bfloat16", "float32")
    )

    assert torch.corrcoef(torch.tensor([coarse, fine]))[0, 1] > 0.99
    assert not set(coarse) & set(torch.tensor(coarse).bfloat16().tolist())


def test_a_long_input_keeps_both_tokens_that_the_head_reads(folder):
    long_prompt, long_answer = ([turn("user", "a " * 400)], "Yes."), (PROMPTS[0], "b " * 400)

    scores = rewards(folder, [long_prompt, long_answer])

    first, second = dialogue(folder, *long_prompt), dialogue(folder, *long_answer)
    kept = [first[-256:], second[second.index(second[-1]) :][:255] + second[-1:]]
    assert [score["reward_input_cut"] for score in scores] == [1, 1]
    expected = [by_formula(folder, ids) for ids in kept]
    assert [score["reward"] for score in scores] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "name", ["regression_layer.weight", "reward_transform_matrix", "gating.layers.3.bias"]
)
def test_a_checkpoint_that_lacks_a_head_tensor_is_refused_before_any_work(folder, name):
    weights = load_file(folder / "model.safetensors")
    del weights[name]
    save_file(weights, folder / "model.safetensors", {"format": "pt"})

    with pytest.raises(UserError, match=f"has no {name}"):
        ArmoRMReward(model=tiny.model(folder), dtype="float32").check()


def test_as_a_plain_classifier_it_is_refused(folder):
    with pytest.raises(UserError, match=r"random head\. Use reward=armorm"):
        ClassifierReward(model=tiny.model(folder, "reward"), label=None, dtype="float32").check()
