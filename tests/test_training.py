"""The schedule, and DeepSpeed runs against the trainer on its own."""

import math
import os
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import tiny
import torch
from bench import (
    RECIPE,
    Bench,
    Killed,
    as_pairs,
    assert_same_update,
    curve,
    kill_after,
    random_rows,
    train_alone,
)
from safetensors.torch import load_file

from inco.errors import UserError
from inco.models.loading import load_language_model
from inco.objectives import OBJECTIVES
from inco.training.measures import measure
from inco.training.steps import MicroBatch, Pair, Schedule


def test_a_masked_prefix_is_left_out_of_the_sum(models):
    plain = tiny.reference(models["model"])
    prompt, chosen, rejected = [0, 7, 8], [9, 10, 11, 1], [12, 13, 1]
    [pair] = as_pairs([(prompt, chosen, rejected)], plain)
    network = load_language_model(tiny.model(models["model"]), "float32")

    masked = [replace(pair, masked=[2, 0])]

    measured = measure(network, MicroBatch(masked, masked), frozenset())

    expected = [tiny.plain_logp(plain, prompt + chosen[:2], chosen[2:]).item(), pair.ref_logps[1]]
    assert measured["lengths"].tolist() == [[2, 3]]
    assert measured["logps"][0].tolist() == pytest.approx(expected, abs=1e-5)


def test_every_rank_makes_as_many_passes_and_every_pair_is_seen_once_an_epoch():
    rng = random.Random(0)
    for _ in range(200):
        pairs = [
            Pair(prompt=[i], responses=[[0] * rng.randint(1, 60), [0]], ref_logps=[], masked=[])
            for i in range(rng.randint(1, 30))
        ]
        recipe = replace(RECIPE, batch_size=rng.randint(1, 12))
        ranks, budget = rng.randint(1, 4), rng.randint(1, 200)

        schedule = Schedule(pairs, recipe, ranks=ranks, micro_tokens=budget)

        assert schedule.steps == Schedule(pairs, recipe, ranks=1, micro_tokens=9999).steps
        seen = sorted(pair.prompt[0] for step in schedule.steps for pair in step)
        assert seen == sorted(2 * list(range(len(pairs))))
        hands = [schedule.of_rank(rank) for rank in range(ranks)]
        assert {len(passes) for passes in hands} == {recipe.steps(len(pairs)) * schedule.passes}
        for index, step in enumerate(schedule.steps):
            own = slice(index * schedule.passes, (index + 1) * schedule.passes)
            micros = [micro for passes in hands for micro in passes[own]]
            assert sorted(p.prompt for m in micros for p in m.pairs) == sorted(
                p.prompt for p in step
            )
            assert {len(micro.step) for micro in micros} == {len(step)}
            assert all(len(m.pairs) < 2 or sum(map(len, m.pairs)) <= budget for m in micros)


@pytest.fixture(scope="module")
def alone(models, tmp_path_factory):
    """17 pairs in batches of 8, 8 and 1, so that one rank has nothing to do in the last step."""
    rows = random_rows(17)
    pairs = as_pairs(rows, tiny.reference(models["model"]))
    history, _, weights = train_alone(models["model"], pairs, RECIPE, tmp_path_factory.mktemp("t"))
    return rows, history, weights


def assert_matches(alone, models, history, weights):
    _, expected, expected_weights = alone
    start = load_file(models["model"] / "model.safetensors")
    assert history[0]["loss"] == pytest.approx(math.log(2), abs=1e-6)
    for key in ("loss", "grad_norm", "learning_rate", "chosen_logratio"):
        assert curve(history, key) == pytest.approx(curve(expected, key), rel=1e-4, abs=1e-5), key
    assert {name: w.shape for name, w in weights.items()} == {n: w.shape for n, w in start.items()}
    assert_same_update(weights, expected_weights, start)


def test_the_rate_warms_up_over_a_tenth_and_then_follows_a_cosine(alone):
    expected = [0] + [1e-3 * (1 + math.cos(math.pi * step / 5)) / 2 for step in range(5)]

    assert curve(alone[1], "learning_rate") == pytest.approx(expected)


def test_one_pair_per_pass_equals_one_pass_without_deepspeed(alone, models, tmp_path):
    pairs = as_pairs(alone[0], tiny.reference(models["model"]))

    history, _, weights = train_alone(models["model"], pairs, RECIPE, tmp_path, micro_tokens=1)

    del weights["lm_head.weight"]
    assert_matches(alone, models, history, weights)


@pytest.mark.parametrize(
    "runtime",
    [
        {"zero": 1, "ranks": 1, "micro_tokens": 110},
        {"zero": 2, "ranks": 1, "micro_tokens": 1},
        {"zero": 3, "ranks": 1, "micro_tokens": 1},
        {"zero": 1, "ranks": 2, "micro_tokens": 1},
    ],
    ids=str,
)
def test_deepspeed_equals_plain_training_and_needs_no_compiler(
    alone, models, tmp_path, monkeypatch, runtime
):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "extensions"))

    history, weights = Bench(tmp_path, models["model"], alone[0]).train(**runtime)

    assert_matches(alone, models, history, weights)


def test_a_gradients_norm_is_the_same_from_pieces(alone, models, tmp_path, monkeypatch):
    monkeypatch.setattr("inco.training.zero.NORM_PIECE", 999)

    history, weights = Bench(tmp_path, models["model"], alone[0]).train(zero=1, ranks=1)

    assert_matches(alone, models, history, weights)


def test_two_jobs_of_two_ranks_run_at_once_under_zero_2_and_3(alone, models, tmp_path):
    bench = Bench(tmp_path, models["model"], alone[0])
    options = {"ranks": 2, "micro_tokens": 60, "activation_checkpointing": True}

    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda zero: bench.train(f"z{zero}", zero=zero, **options), (2, 3)))

    for history, weights in runs:
        assert_matches(alone, models, history, weights)


@pytest.mark.parametrize("runtime", [{"zero": 1}, {"zero": 3, "ranks": 2}], ids=str)
def test_in_bfloat16_the_first_loss_is_ln_2_and_small_updates_add_up(models, tmp_path, runtime):
    # A step of 1e-5 is lost on a bfloat16 weight above 0.004; only float32 masters keep it.
    recipe = replace(RECIPE, lr=1e-5, epochs=40, warmup=0)
    bench = Bench(tmp_path, models["model"], random_rows(8), recipe, "bfloat16")

    history, weights = bench.train(**runtime)

    assert history[0]["loss"] == pytest.approx(math.log(2), abs=1e-3)
    assert history[0]["chosen_logratio"] == pytest.approx(0, abs=1e-2)
    name = "model.layers.0.mlp.up_proj.weight"
    start = load_file(models["model"] / "model.safetensors")[name].bfloat16()
    assert (weights[name] != start)[
        (start.abs() > 0.01) & (start.abs() < 0.03)
    ].float().mean() > 0.5


@pytest.mark.parametrize("runtime", [{"zero": 2}, {"zero": 3, "ranks": 2}], ids=str)
def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(models, tmp_path, runtime):
    recipe = replace(RECIPE, batch_size=4, epochs=12)  # long enough to be caught in the middle
    bench = Bench(tmp_path, models["model"], random_rows(10), recipe)
    options = {"checkpoint_steps": 2, "micro_tokens": 1, **runtime}
    expected, expected_weights = bench.train("unbroken", **options)

    with pytest.raises(Killed):
        bench.train(on_step=kill_after(3), **options)
    [scratch] = tmp_path.glob("train/*.work")
    half_written = (
        scratch / "tmp-0" / "saving" / "checkpoint-34"
    )  # as a kill while saving leaves it
    half_written.mkdir(parents=True)
    (half_written / "trainer_state.json").write_text('{"global_step": 3')
    history, weights = bench.train(**options)

    assert [note.split(" after")[0] for note in bench.notes] == ["Training resumes"]
    assert history == expected
    assert all(torch.equal(weights[name], expected_weights[name]) for name in expected_weights)
    assert not list(tmp_path.glob("train/*.work"))


def test_with_another_rank_count_training_restarts_and_says_so(models, tmp_path):
    bench = Bench(tmp_path, models["model"], random_rows(10), replace(RECIPE, epochs=20))
    with pytest.raises(Killed):
        bench.train(on_step=kill_after(3), ranks=2, checkpoint_steps=2)

    history, _ = bench.train(ranks=1)

    assert [note.split(":")[0] for note in bench.notes] == ["Training restarts"]
    assert curve(history, "step") == list(range(1, 41))


def test_the_export_keeps_the_sources_settings_however_sloppy(tmp_path):
    folder = tiny.save_language_model(tmp_path / "model", kind="gpt2")
    sloppy = (
        '{"eos_token_id": 1, "temperature": 0.9}'  # with no do_sample, transformers won't save it
    )
    (folder / "generation_config.json").write_text(sloppy)

    Bench(tmp_path, folder, random_rows(3)).train(checkpoint_steps=1)

    [saved] = tmp_path.glob("train/*/model")
    assert (saved / "generation_config.json").read_text() == sloppy
    assert (saved / "config.json").read_text() == (folder / "config.json").read_text()


def test_a_pair_that_fills_the_training_length_has_a_finite_loss(tmp_path):
    folder = tiny.save_language_model(tmp_path / "model", max_position_embeddings=2048)
    rng = random.Random(0)
    row = [rng.choices(range(5, 400), k=length) for length in (20, 2028, 600)]
    pairs = as_pairs([row], tiny.reference(folder))

    history, _, _ = train_alone(folder, pairs, replace(RECIPE, warmup=0), tmp_path)

    assert history[0]["loss"] == pytest.approx(math.log(2), abs=1e-3)
    assert 0 <= history[1]["loss"] < history[0]["loss"]


def test_a_loss_that_is_not_finite_stops_training(models, tmp_path):
    [pair] = as_pairs(random_rows(1), tiny.reference(models["model"]))

    with pytest.raises(UserError, match="not finite at step 1"):
        train_alone(models["model"], [replace(pair, ref_logps=[math.nan, 0])], RECIPE, tmp_path)


def test_training_in_the_driver_leaves_nothing_behind(alone, models, tmp_path, capfd):
    bench = Bench(tmp_path, models["model"], alone[0])
    before = dict(os.environ), torch.get_num_threads()
    capfd.readouterr()

    with pytest.raises(Killed):
        bench.train("killed", on_step=kill_after(1))
    trained = bench.train()

    assert (dict(os.environ), torch.get_num_threads()) == before
    assert not torch.distributed.is_initialized()
    assert not (tmp_path / "log").exists()  # so no child has run
    assert capfd.readouterr().out == ""
    assert_matches(alone, models, *trained)


def test_a_gradient_that_is_not_finite_stops_training_in_bfloat16(models, tmp_path, monkeypatch):
    def finite_but_steep(logps, ref_logps, *, beta):
        return (logps - logps.detach()).sum(-1).sqrt()

    monkeypatch.setitem(OBJECTIVES, "dpo", finite_but_steep)

    with pytest.raises(UserError, match="not finite at step 1"):
        Bench(tmp_path, models["model"], random_rows(9), dtype="bfloat16").train()


@pytest.mark.parametrize(
    ("kind", "rates"),
    [
        ("starcoder2", ["attention_dropout", "residual_dropout", "embedding_dropout"]),
        ("falcon", ["attention_dropout", "hidden_dropout"]),
    ],
)
def test_no_kind_of_dropout_parts_training_from_its_reference(tmp_path, monkeypatch, kind, rates):
    monkeypatch.setitem(tiny.ARCHITECTURES, kind, dict.fromkeys(rates, 0.3))
    folder = tiny.save_language_model(tmp_path / "model", kind=kind)

    history, _ = Bench(tmp_path, folder, random_rows(3)).train()

    assert history[0]["loss"] == pytest.approx(math.log(2), abs=1e-5)
