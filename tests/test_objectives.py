"""Each objective by hand, and the trainer's losses and gradients against TRL's trainers."""

import math
from dataclasses import replace

import pytest
import tiny
import torch
from bench import RECIPE, Bench, as_pairs, assert_same_update, curve, random_rows, run, train_alone
from datasets import Dataset
from safetensors.torch import load_file
from trl import DPOConfig, DPOTrainer, KTOConfig, KTOTrainer
from trl.experimental.cpo import CPOConfig, CPOTrainer
from trl.experimental.orpo import ORPOConfig, ORPOTrainer

from inco.objectives import OBJECTIVES, inputs_of
from inco.training.steps import Schedule

SETTINGS = {
    "dpo": {"beta": 0.1},
    "simpo": {"beta": 2.0, "gamma_beta_ratio": 0.7},
    "wpo": {"beta": 0.1},
    "ipo": {"beta": 0.5, "per_token": True},
    "cpo": {"beta": 0.1, "alpha": 0.7},
    "kto": {"beta": 0.1, "desirable_weight": 1.0, "undesirable_weight": 1.3},
    "orpo": {"beta": 0.5},
    "rdpo": {"beta": 0.1, "alpha": 0.05},
}
# The log-ratios are 1 and -2, so h = 3, and the mean log-probabilities are -0.5 and -1.25.
PAIR = {
    "logps": [[-1.0, -5.0]],
    "ref_logps": [[-2.0, -3.0]],
    "lengths": [[2.0, 4.0]],
    "weights": [[0.5, 0.8]],
    "prompt_logps": [-6.0],
    "step_length": 4.0,
    "step_prompt_length": 10.0,
    "step_kl": 0.5,
}


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def odds(p):
    return p / (1 - p)


@pytest.mark.parametrize(
    ("name", "changes", "expected"),
    [
        ("dpo", {}, -math.log(sigmoid(0.3))),
        ("simpo", {}, -math.log(sigmoid(2 * (0.75 - 0.7)))),
        ("wpo", {}, -0.4 * math.log(sigmoid(0.3))),
        ("wpo", {"weights": [[1.5, 0.8]]}, -math.log(sigmoid(0.3))),  # the product is capped
        ("wpo", {"weights": [[1.5, 0.5]]}, -0.75 * math.log(sigmoid(0.3))),  # and no factor is
        ("ipo", {"per_token": False}, (3 - 1) ** 2),
        ("ipo", {"beta": 0.25}, (0.5 + 0.5 - 2) ** 2),
        ("cpo", {}, -math.log(sigmoid(0.4)) + 0.7 * 1 / 4),
        ("kto", {}, (1 - sigmoid(0.05) + 1.3 * (1 - sigmoid(0.25))) / 2),
        ("kto", {"step_kl": -9.0}, (1 - sigmoid(0.1) + 1.3 * (1 - sigmoid(0.2))) / 2),
        ("orpo", {}, 7 / 14 + 0.5 * math.log(1 + odds(math.exp(-1.25)) / odds(math.exp(-0.5)))),
        ("rdpo", {}, -math.log(sigmoid(0.3 + 0.05 * (2 - 4)))),
    ],
)
def test_each_loss_by_hand(name, changes, expected):
    values, loss = PAIR | SETTINGS[name] | changes, OBJECTIVES[name]
    inputs = {key: torch.tensor(values[key]) for key in inputs_of(loss)}

    losses = loss(**inputs, **{key: values[key] for key in SETTINGS[name]})

    assert losses.tolist() == pytest.approx([expected])


def test_the_gradient_of_rdpo_by_hand():
    logps = torch.tensor(PAIR["logps"], requires_grad=True)
    others = [torch.tensor(PAIR[key]) for key in ("ref_logps", "lengths")]

    OBJECTIVES["rdpo"](logps, *others, **SETTINGS["rdpo"]).backward()

    assert logps.grad[0].tolist() == pytest.approx([-0.1 * sigmoid(-0.2), 0.1 * sigmoid(-0.2)])


@pytest.mark.parametrize("name", OBJECTIVES)
def test_losses_and_gradients_are_finite_and_favour_the_chosen_response(name):
    torch.manual_seed(0)
    loss, scale = OBJECTIVES[name], 10 ** torch.linspace(-9, 4, 500)[:, None]
    logps = (-torch.rand(500, 2) * scale).requires_grad_()
    values = {key: torch.tensor(value) for key, value in PAIR.items()}
    values |= {"logps": logps, "ref_logps": logps.detach() + torch.rand(500, 2) / 10}

    losses = loss(**{key: values[key] for key in inputs_of(loss)}, **SETTINGS[name])
    losses.sum().backward()

    assert losses.shape == (500,)
    assert losses.isfinite().all()
    assert (logps.grad[:, 0] <= 0).all()
    assert (logps.grad[:, 1] >= 0).all()


def trl_rows(name, pair):
    """A pair as each of TRL's trainers holds it after tokenizing."""
    prompt, responses = pair.prompt.tolist(), [ids.tolist() for ids in pair.responses]
    if name == "kto":
        others = zip(responses, pair.mismatched.responses, (True, False), strict=True)
        return [
            {"prompt_ids": prompt, "completion_ids": a, "KL_completion_ids": b, "label": label}
            for a, b, label in others
        ]
    if name in ("dpo", "wpo", "ipo"):
        return [{"prompt_ids": prompt, "chosen_ids": responses[0], "rejected_ids": responses[1]}]
    row = {}
    for side, ids in zip(("chosen", "rejected"), responses, strict=True):
        row[f"{side}_input_ids"] = prompt + ids
        row[f"{side}_attention_mask"] = [1] * len(prompt + ids)
        row[f"{side}_labels"] = [-100] * len(prompt) + ids
    return [row]


TRL = {
    "dpo": (DPOTrainer, DPOConfig, {"beta": 0.1}),
    "wpo": (DPOTrainer, DPOConfig, {"beta": 0.1, "use_weighting": True}),
    "ipo": (DPOTrainer, DPOConfig, {"beta": 0.5, "loss_type": "ipo"}),
    "kto": (KTOTrainer, KTOConfig, {"beta": 0.1, "undesirable_weight": 1.3}),
    "cpo": (CPOTrainer, CPOConfig, {"beta": 0.1, "cpo_alpha": 0.7}),
    "simpo": (
        CPOTrainer,
        CPOConfig,
        {"beta": 2.0, "loss_type": "simpo", "cpo_alpha": 0, "simpo_gamma": 1.4},
    ),
    "orpo": (ORPOTrainer, ORPOConfig, {"beta": 0.5}),
}


def train_with_trl(name, folder, steps, scratch):
    """TRL's trainer unchanged, but given the same tokens in the same order, a step per pass."""
    trainer, config, options = TRL[name]
    rows = Dataset.from_list([r for step in steps for pair in step for r in trl_rows(name, pair)])

    class Stock(trainer):
        def _prepare_dataset(self, dataset, *_):
            return dataset

        def _get_train_sampler(self, *_):
            return range(len(rows))

    args = config(
        scratch,
        use_cpu=True,
        bf16=False,
        learning_rate=1e-3,
        lr_scheduler_type="cosine",
        max_grad_norm=0,
        num_train_epochs=1,
        per_device_train_batch_size=len(steps[0]) * (2 if name == "kto" else 1),
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        **options,
    )
    tokenizer = tiny.llama3_tokenizer()
    tokenizer.pad_token = tokenizer.eos_token
    if trainer in (DPOTrainer, KTOTrainer):
        models = tiny.reference(folder), tiny.reference(folder)
        return run(Stock(*models, args, train_dataset=rows, processing_class=tokenizer))
    texts = Dataset.from_list([{"prompt": "a", "chosen": " b", "rejected": " c"}])
    stock = Stock(tiny.reference(folder), args, train_dataset=texts, processing_class=tokenizer)
    stock.train_dataset = rows
    return run(stock)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, "llama") for name in TRL),
        *((name, kind) for name in ("dpo", "orpo") for kind in ("gemma2", "gpt2")),
        ("dpo", "mistral"),
        ("dpo", "qwen2"),
    ],
)
def test_loss_and_gradients_equal_those_of_trl_however_a_step_is_split(tmp_path, name, kind):
    folder = tiny.save_language_model(tmp_path / "model", kind=kind)
    rows = random_rows(11)  # 4, 4 and a short batch of 3
    if name == "kto":  # with every chosen response alike, the reference point soon rises above 0
        rows = [(prompt, [7, 8, 9, 1], rejected[-2:]) for prompt, _, rejected in rows]
    pairs = as_pairs(rows, tiny.reference(folder))
    recipe = replace(RECIPE, epochs=1, batch_size=4, warmup=0, max_grad_norm=0)
    recipe = replace(recipe, objective=name, settings=SETTINGS[name])
    steps = Schedule(pairs, recipe, ranks=1, micro_tokens=4096).steps
    expected, expected_gradients, _ = train_with_trl(name, folder, steps, tmp_path / "stock")

    history, gradients, _ = train_alone(folder, pairs, recipe, tmp_path, micro_tokens=50)

    assert len(set(curve(expected, "loss"))) == 3
    assert curve(history, "loss") == pytest.approx(curve(expected, "loss"), abs=1e-5)
    for ours, theirs in zip(gradients, expected_gradients, strict=True):
        assert (ours - theirs).norm() < 1e-4 * theirs.norm()
    if name == "kto":
        assert history[-1]["kl"] == pytest.approx(expected[-1]["kl"], abs=1e-4)
        assert history[-1]["kl"] > 0.1


def test_wpo_logs_the_share_of_capped_pairs(models, tmp_path):
    plain, rows = tiny.reference(models["model"]), random_rows(4)
    prompt = rows[0][0]
    likeliest = plain(torch.tensor([prompt])).logits[0, -1].topk(2).indices.tolist()
    rows[0] = (prompt, likeliest[:1], likeliest[1:])

    def weight(prompt, ids):
        p = tiny.plain_logps(plain, prompt, ids).exp()
        return (p[range(len(ids)), ids] / p.square().sum(-1)).log().mean().exp().item()

    products = [weight(p, chosen) * weight(p, rejected) for p, chosen, rejected in rows]
    recipe = replace(RECIPE, objective="wpo")

    [first, _], _, _ = train_alone(models["model"], as_pairs(rows, plain), recipe, tmp_path)

    assert [product > 1 for product in products] == [True, False, False, False]
    assert first["capped"] == 0.25
    assert first["loss"] == pytest.approx(math.log(2) * (1 + sum(products[1:])) / 4, rel=1e-5)


@pytest.mark.parametrize(("name", "zero"), [("kto", 3), ("orpo", 2)])
def test_what_spans_a_step_is_the_same_on_two_ranks(models, tmp_path, name, zero):
    rows = [(prompt, [7, 8, 9, 1], rejected[-2:]) for prompt, _, rejected in random_rows(17)]
    recipe = replace(RECIPE, objective=name, settings=SETTINGS[name])
    pairs = as_pairs(rows, tiny.reference(models["model"]))
    expected, _, expected_weights = train_alone(models["model"], pairs, recipe, tmp_path)

    bench = Bench(tmp_path, models["model"], rows, recipe)
    history, weights = bench.train(ranks=2, zero=zero, micro_tokens=30)

    for key in ("loss", "grad_norm", *(["kl"] if name == "kto" else [])):
        assert curve(history, key) == pytest.approx(curve(expected, key), rel=1e-4, abs=1e-5), key
    assert_same_update(weights, expected_weights, load_file(models["model"] / "model.safetensors"))
