import random
import re
from collections import Counter
from dataclasses import replace

import pytest
import tiny
import torch
from scipy.stats import chisquare
from transformers import AutoTokenizer, TemperatureLogitsWarper, TopPLogitsWarper

from inco.chat import Chat, turn
from inco.config.models import ModelConfig
from inco.config.schema import RuntimeConfig
from inco.errors import UserError
from inco.generation import sampler
from inco.generation.backends import load_generator
from inco.generation.picking import pick
from inco.generation.protocol import Request, Sampling
from inco.hardware import detect
from inco.models.loading import load_language_model
from inco.models.location import resolve
from inco.stages.generate import GenerateSpec
from inco.store import Artifact, Store
from inco.work import Work, read_rows, write_rows

GREEDY = Sampling(temp=0, top_p=1)


def generate(model, requests, sampling, stops=()):
    generator = load_generator(model, "float32", detect(RuntimeConfig(device="cpu")), max_length=99)
    return generator.generate(requests, sampling, frozenset(stops), lambda share: None)


def transformers_greedy(network, request, stops):
    prompt = torch.tensor([request.tokens])
    output = network.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        do_sample=False,
        max_new_tokens=request.max_tokens,
        eos_token_id=sorted(stops),
    )
    return output[0, len(request.tokens) :].tolist()


def transformers_distribution(logits, sampling):
    scaled = TemperatureLogitsWarper(sampling.temp)(None, logits[None])
    return TopPLogitsWarper(sampling.top_p)(None, scaled)[0].double().softmax(-1)


def assert_drawn_from(counts, probabilities):
    """Nothing impossible was drawn, and a chi-squared test does not reject at 0.001."""
    assert all(probabilities.get(outcome, 0) > 0 for outcome in counts)
    total = counts.total()
    cells = Counter(), Counter()
    for outcome, probability in probabilities.items():
        if probability > 0:
            cell = outcome if probability * total >= 5 else "rare"
            cells[0][cell] += counts[outcome]
            cells[1][cell] += probability * total
    assert len(cells[1]) > 3
    assert chisquare([cells[0][c] for c in cells[1]], list(cells[1].values())).pvalue > 0.001


@pytest.mark.parametrize("kind", tiny.ARCHITECTURES)
def test_greedy_output_equals_that_of_generate(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(sampler, "MAX_ROWS", 16)
    monkeypatch.setattr(sampler, "PREFILL_TOKENS", 40)
    folder = tiny.save_language_model(tmp_path, kind=kind, tie_word_embeddings=False)
    rng, stops = random.Random(0), range(1, 400, 16)
    prompts = [[0, *rng.choices(range(400), k=length)] for length in (0, 1, 4, 9, 30, 150)]
    requests = [
        Request(
            tokens=prompt + rng.choices([3, 4], k=k),
            opening=k,
            max_tokens=rng.randint(1, 40),
            seed=0,
        )
        for prompt in prompts
        for k in (0, 0, 1, 3, 3)
    ]
    rng.shuffle(requests)

    outputs = generate(tiny.model(folder), requests, GREEDY, stops)

    plain = tiny.reference(folder)
    assert outputs == [transformers_greedy(plain, request, stops) for request in requests]
    assert {output[-1] in stops for output in outputs} == {True, False}


@pytest.mark.parametrize("kind", tiny.ARCHITECTURES)
def test_next_token_probabilities_equal_those_of_a_plain_pass(tmp_path, kind):
    folder = tiny.save_language_model(tmp_path, kind=kind)
    prompts = [[0, *random.Random(n).choices(range(400), k=n)] for n in (9, 0, 150, 9, 30)]
    machine = detect(RuntimeConfig(device="cpu"))
    generator = load_generator(tiny.model(folder), "float32", machine, max_length=200)

    logps = generator.next_logps(prompts, [7, 3], lambda share: None)

    plain = tiny.reference(folder)
    for prompt, found in zip(prompts, logps, strict=True):
        expected = plain(torch.tensor([prompt])).logits[0, -1].log_softmax(-1)[[7, 3]]
        assert found == pytest.approx(expected.tolist(), abs=1e-4)


def test_greedy_output_of_a_real_model_equals_that_of_generate(tmp_path):
    model = resolve("model", ModelConfig(name=tiny.SMOLLM), Store(tmp_path), online=True)
    chat = Chat(AutoTokenizer.from_pretrained(tiny.SMOLLM))
    questions = ["Hi", "What is the capital of France?", "Write a poem about rain. " * 5]
    requests = [
        Request(tokens=chat.prompt_ids([turn("user", text)]), max_tokens=24, seed=0)
        for text in questions
    ]

    outputs = generate(model, requests, GREEDY, chat.stop_ids)

    plain = tiny.reference(tiny.SMOLLM)
    assert outputs == [transformers_greedy(plain, request, chat.stop_ids) for request in requests]


@pytest.mark.parametrize(("temp", "top_p"), [(0.8, 0.95), (0.6, 0.7), (1.0, 1.0), (2.0, 0.2)])
def test_picked_tokens_follow_the_distribution_of_transformers(temp, top_p):
    sampling, draws = Sampling(temp=temp, top_p=top_p), 40_000
    logits = torch.randn(700, generator=torch.Generator().manual_seed(0))

    tokens = pick(logits.expand(draws, -1), sampling, [random.Random(i) for i in range(draws)])

    expected = transformers_distribution(logits, sampling)
    assert_drawn_from(Counter(tokens.tolist()), dict(enumerate(expected.tolist())))


@pytest.mark.parametrize(("top_p", "kept"), [(0.49, {2}), (0.51, {0, 2}), (0.81, {0, 1, 2})])
def test_the_nucleus_ends_with_the_token_that_reaches_top_p(top_p, kept):
    logits = torch.tensor([0.3, 0.15, 0.5, 0.05]).log().expand(500, -1)

    tokens = pick(logits, Sampling(temp=1, top_p=top_p), [random.Random(i) for i in range(500)])

    assert set(tokens.tolist()) == kept


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_two_token_responses_follow_the_models_joint_distribution(tmp_path, kind):
    folder = tiny.save_language_model(tmp_path, kind=kind, initializer_range=0.5)
    (folder / "generation_config.json").write_text(  # the model's own defaults must not apply
        '{"do_sample": true, "top_k": 2, "repetition_penalty": 3.0}'
    )
    sampling, prompt, plain = Sampling(temp=0.8, top_p=0.9), [0, 50, 60], tiny.reference(folder)
    requests = [Request(tokens=prompt, max_tokens=2, seed=seed) for seed in range(6000)]

    outputs = generate(tiny.model(folder), requests, sampling)

    def after(tokens):
        logits = plain(torch.tensor([tokens])).logits[0, -1]
        return list(enumerate(transformers_distribution(logits, sampling).tolist()))

    joint = {(a, b): p * q for a, p in after(prompt) if p for b, q in after([*prompt, a])}
    assert_drawn_from(Counter(map(tuple, outputs)), joint)


@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_rows_go_on_as_they_were_once_the_longest_prompt_has_finished(tmp_path, kind):
    folder = tiny.save_language_model(tmp_path, kind=kind, tie_word_embeddings=False)
    requests = [
        Request(tokens=list(range(length)), opening=opening, max_tokens=limit, seed=0)
        for length, opening, limit in [(12, 0, 2), (9, 2, 20), (1, 0, 50)]
    ]

    outputs = generate(tiny.model(folder), requests, GREEDY, [399])

    plain = tiny.reference(folder)
    assert outputs == [transformers_greedy(plain, request, [399]) for request in requests]
    assert list(map(len, outputs)) == [2, 20, 50]


def test_a_sample_depends_on_its_seed_and_not_on_its_batch(models):
    model, sampling = tiny.model(models["model"]), Sampling(temp=0.8, top_p=0.95)
    requests = [Request(tokens=[0] + [9] * (i // 2), max_tokens=12, seed=i) for i in range(8)]

    together = generate(model, requests, sampling, range(1, 400, 10))

    assert together == [generate(model, [r], sampling, range(1, 400, 10))[0] for r in requests]
    assert len(set(map(tuple, together))) == 8


def test_logits_that_are_not_finite_stop_the_job():
    with pytest.raises(UserError, match="not finite"):
        pick(torch.tensor([[0.0, torch.nan]]), GREEDY, [random.Random(0)])


def test_a_row_ends_once_it_says_so_and_leaves_the_others_as_they_were(models):
    model, sampling = tiny.model(models["model"]), Sampling(temp=0.8, top_p=0.95)
    requests = [Request(tokens=[0, 9, 9], max_tokens=40, seed=seed) for seed in range(3)]
    whole = generate(model, requests, sampling)

    requests[0] = replace(requests[0], ended=lambda new: len(new) == 5)

    assert generate(model, requests, sampling) == [whole[0][:5], *whole[1:]]


def test_stop_strings_save_tokens_and_leave_the_text_as_it_was(models, tmp_path):
    prompts = Artifact(key="prompts", path=tmp_path)
    rows = [{"prompt_id": str(i), "messages": [turn("user", f"Hi {i}")]} for i in range(8)]
    write_rows(tmp_path, rows)
    spec = GenerateSpec(
        model=tiny.model(models["model"]),
        dtype="float32",
        prompts=prompts,
        source="answer",
        count=3,
        max_new_tokens=80,
        sampling=Sampling(temp=1.5, top_p=1),
        seed=0,
    )

    def written(name, stops):
        (folder := tmp_path / name).mkdir()
        work = Work(out=folder, scratch=folder, machine=detect(RuntimeConfig(device="cpu")))
        replace(spec, stops=stops).run(work)
        spec.finish(work)
        return read_rows(Artifact(key=name, path=folder))

    whole, stopped = written("whole", ()), written("stopped", ("e", "in"))

    assert [r["response"] for r in stopped] == [re.split("e|in", r["response"])[0] for r in whole]
    tokens = [sum(len(row["response_ids"]) for row in table) for table in (stopped, whole)]
    assert tokens[0] < tokens[1] / 2


def test_a_long_prompt_is_computed_once_for_all_its_samples(models, monkeypatch):
    monkeypatch.setattr(sampler, "PREFILL_TOKENS", 40)
    network, read = load_language_model(tiny.model(models["model"]), "float32"), []
    network.get_input_embeddings().register_forward_hook(lambda _, ids, __: read.append(*ids))
    requests = [Request(tokens=[t] * 61, max_tokens=1, seed=0) for t in (5, 6) for _ in range(5)]

    sampler.Sampler(network).generate(requests, GREEDY, frozenset(), lambda share: None)

    assert [ids.numel() for ids in read] == [60, 60, 10]
