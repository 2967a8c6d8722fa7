import random

import pytest
import tiny
import torch
from conftest import configure
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from inco.chat import turn
from inco.config.models import ModelConfig
from inco.errors import UserError
from inco.models.location import resolve
from inco.pipeline.inputs import Inputs
from inco.rewards import batched
from inco.rewards.checks import Checks
from inco.rewards.classifier import Classifier
from inco.rules import RULES, share_met
from inco.store import Store


@pytest.fixture(scope="module")
def ranker(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("store"))
    return resolve("reward", ModelConfig(name=tiny.RANKER), store, online=True)


def rewards(classifier, pairs):
    items = [({"messages": [turn("user", prompt)]}, response) for prompt, response in pairs]
    return [score["reward"] for score in classifier.score(items, lambda share: None)]


def random_pairs(count):
    rng, words = random.Random(0), ["a", "river", "is", "long", "water", "why", "flows."]
    return [
        (" ".join(rng.choices(words, k=rng.randint(1, 9))), " ".join(rng.choices(words, k=length)))
        for length in range(count)
    ]


def test_a_text_pair_scores_as_in_transformers(ranker):
    pairs = [*random_pairs(12), ("Why?", "long " * 900)]
    tokenizer = AutoTokenizer.from_pretrained(tiny.RANKER)
    plain = AutoModelForSequenceClassification.from_pretrained(tiny.RANKER)

    scores = rewards(Classifier(ranker, None, "float32", "cpu"), pairs)

    inputs = [tokenizer([p], [r], truncation=True, return_tensors="pt") for p, r in pairs]
    assert scores == pytest.approx([plain(**one).logits.item() for one in inputs], abs=1e-4)


@pytest.mark.parametrize("pad_id", [None, 1, 4], ids=["no pad", "pad is EOS", "pad ends a turn"])
@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_a_chat_model_scores_as_in_transformers_one_at_a_time(tmp_path, kind, pad_id):
    tokenizer, pairs = tiny.llama3_tokenizer(), random_pairs(12)
    folder = tiny.save_classifier(tmp_path, tokenizer, kind, pad_token_id=pad_id)
    plain = AutoModelForSequenceClassification.from_pretrained(folder, attn_implementation="eager")

    scores = rewards(Classifier(tiny.model(folder), None, "float32", "cpu"), pairs)

    dialogues = [[turn("user", prompt), turn("assistant", text)] for prompt, text in pairs]
    inputs = [tokenizer.apply_chat_template(turns, return_tensors="pt") for turns in dialogues]
    assert scores == pytest.approx([plain(**one).logits.item() for one in inputs], abs=1e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0)])
def test_a_score_does_not_depend_on_its_batch(ranker, dtype, tolerance):
    classifier, pairs = Classifier(ranker, None, dtype, "cpu"), random_pairs(20)

    together = rewards(classifier, pairs + pairs[::-1])

    alone = [rewards(classifier, [pair])[0] for pair in pairs]
    assert together[:20] == pytest.approx(alone, abs=tolerance, rel=0)
    assert together[:20] == together[:19:-1]
    assert torch.tensor(alone).bfloat16().tolist() != alone  # the head is in float32


def test_skywork_reads_no_system_turn_and_no_more_than_its_limit(models, tmp_path):
    config = configure("reward=skywork", f"reward.name={models['reward']}", "reward.max_length=40")
    skywork = Inputs(config, Store(tmp_path), "float32").reward.load("cpu")
    system = {"messages": [turn("system", "Be brief."), turn("user", "Hi")]}
    merged = {"messages": [turn("user", "Be brief.\n\nHi")]}

    scores = skywork.score([(system, "a"), (merged, "a"), (merged, "a " * 40)], lambda share: None)

    assert scores[0] == scores[1]
    assert [score["reward_input_cut"] for score in scores] == [0, 0, 1]


def test_a_model_without_its_head_is_refused(tmp_path, models):
    folder = tiny.save_classifier(tmp_path, tiny.llama3_tokenizer())
    weights = load_file(folder / "model.safetensors")
    del weights["score.weight"]
    save_file(weights, folder / "model.safetensors", {"format": "pt"})

    with pytest.raises(UserError, match=r"it has no score\.weight"):
        Classifier(tiny.model(folder), None, "float32", "cpu")
    with pytest.raises(UserError, match="LlamaForCausalLM, so it would score with a random head"):
        Classifier(tiny.model(models["model"]), None, "float32", "cpu")


def test_with_several_classes_the_reward_is_the_log_odds_of_the_named_one(tmp_path):
    tokenizer, names = tiny.llama3_tokenizer(), {0: "bad", 1: "good", 2: "odd"}
    folder = tiny.save_classifier(tmp_path, tokenizer, num_labels=3, id2label=names)
    dialogue = [turn("user", "Hi"), turn("assistant", "yes")]
    plain = AutoModelForSequenceClassification.from_pretrained(folder)
    good = plain(**tokenizer.apply_chat_template(dialogue, return_tensors="pt")).logits.softmax(-1)

    scores = rewards(Classifier(tiny.model(folder), "good", "float32", "cpu"), [("Hi", "yes")])

    assert scores == pytest.approx([torch.logit(good[0, 1]).item()], abs=1e-5)
    for group in ("reward", "judge"):
        with pytest.raises(UserError, match=rf"bad, good, odd.*{group}\.label="):
            Classifier(tiny.model(folder, group), None, "float32", "cpu")


CASES = {
    "under_15": ("word " * 14, "word " * 15),
    "under_20": ("word " * 19, "word " * 20),
    "one_sentence": ("It is 3.5 m long.", "It is long. It is wide."),
    "lowercase": ("it is 3 m long.", "it is in Peru."),
    "no_commas": ("red and green", "red, green"),
    "no_and": ("sand or land", "And then"),
    "quotes": ('"It is long."', '"It" is long.'),
    "answer": ("Answer: yes", "The answer: yes"),
    "json": ('```json\n{"size": 3}\n```', '{"size": 3'),
    "two_sentences": ("1. It is 3.5 m long.\n2. It is wide!", "It is long. It is wide. It is"),
    "over_20": ("word " * 21, "word " * 20),
    "bullets": ("It is:\n- long", "It is - long"),
    "number": ("It is 3 m long.", "It is three m long."),
    "keyword": ("Often it is.", "It softens."),
    "question": ("Is it? Yes.", "It is."),
    "brackets": ("It is (very) long.", "It is (very long."),
    "ending": ("It is long. Thank you.", "Thank you. It is long."),
}


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_tells_a_response_that_meets_it_from_one_that_does_not(rule):
    meets, breaks = CASES[rule]

    assert [share_met([rule], text) for text in (meets, breaks)] == [1, 0]


def test_the_checks_reward_is_mostly_rules_and_a_little_relevance(ranker):
    prompt = {"question": "What is a volcano?", "rules": ["under_15", "no_commas"]}
    prompt["messages"] = [turn("user", "What is a volcano? Use fewer than 15 words.")]
    responses = ["A volcano is a mountain that erupts.", "Good night and sleep well."]
    responses += ["A volcano is hot, tall and loud.", "A volcano is a volcano.", ""]
    checks = Checks(Classifier(ranker, None, "float32", "cpu"), relevance_share=0.1)

    scores = checks.score([(prompt, text) for text in responses], lambda share: None)

    assert [score["rules"] for score in scores] == [1, 1, 0.5, 0, 0]
    apt, aside, half = scores[:3]
    assert apt["relevance"] > 0.9 > 0.1 > aside["relevance"]
    assert half["reward"] == pytest.approx(0.45 + 0.1 * half["relevance"])


@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_responses_that_share_a_prompt_score_as_they_do_alone(tmp_path, monkeypatch, kind):
    monkeypatch.setitem(batched.BATCH_TOKENS, "cpu", 90)
    folder = tiny.save_classifier(tmp_path, tiny.llama3_tokenizer(), kind)
    classifier = Classifier(tiny.model(folder), None, "float32", "cpu")
    pairs = [(f"Why {i % 2}?", text) for i, (_, text) in enumerate(random_pairs(14))]

    together = rewards(classifier, pairs)

    assert together == pytest.approx([rewards(classifier, [pair])[0] for pair in pairs], abs=1e-5)
