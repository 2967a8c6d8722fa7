"""The configs of the paper's models, on tiny models with their quirks, against transformers."""

import json

import families
import pytest
import tiny
import torch
from bench import assert_same_update
from conftest import configure, run_here, write_jsonl
from transformers import AutoTokenizer, get_cosine_schedule_with_warmup

from inco.chat import turn
from inco.errors import UserError
from inco.models.loading import load_chat, load_language_model
from inco.models.location import resolve
from inco.store import Store

HI = [turn("user", "Hi")]
DIALOGUE = [turn("system", "Be brief."), *HI, turn("assistant", "Yes?"), turn("user", "Why?")]


def chat_of(tmp_path, group, choice, folder):
    config = getattr(configure(f"{group}={choice}", f"{group}.name={folder}"), group)
    return load_chat(resolve(group, config, Store(tmp_path), online=False))


@pytest.mark.parametrize(
    ("choice", "family", "prompt", "stops"),
    [
        (
            "model=llama3_8b",
            "llama3",
            "<bos><|start_header_id|>user<|end_header_id|>\n\nHi<|eot_id|>"
            "<|start_header_id|>assistant<|end_header_id|>\n\n",
            "<eos> <|eot_id|> <|end_of_text|>",
        ),
        (
            "model=gemma2_9b",
            "gemma2",
            "<bos><start_of_turn>user\nHi<end_of_turn>\n<start_of_turn>model\n",
            "<eos> <end_of_turn>",
        ),
        (
            "model=mistral_7b",
            "zephyr",
            "<s><|system|>\n</s>\n<|user|>\nHi</s>\n<|assistant|>\n",
            "<s> </s>",  # the tiny config's EOS id is 1
        ),
        (
            "external=llama3p3_70b",
            "llama3p3",
            "<bos><|start_header_id|>system<|end_header_id|>\n\nToday: 26 Jul 2024<|eot_id|>"
            "<|start_header_id|>user<|end_header_id|>\n\nHi<|eot_id|>"
            "<|start_header_id|>assistant<|end_header_id|>\n\n",
            "<eos> <|eot_id|> <|eom_id|> <|end_of_text|>",
        ),
        (
            "external=qwen2p5_72b",
            "qwen3",
            "<|im_start|>system\nI am Q.<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n"
            "<|im_start|>assistant\n<think>\n\n</think>\n\n",
            "<eos> <|im_end|> <|endoftext|>",
        ),
    ],
    ids=lambda value: value if "=" in value else "",
)
def test_a_models_prompt_and_stop_tokens(tmp_path, choice, family, prompt, stops):
    chat = chat_of(tmp_path, *choice.split("="), families.save(tmp_path, family))

    assert chat.prompt_ids(HI) == chat.tokenizer.encode(prompt, add_special_tokens=False)
    assert set(chat.tokenizer.convert_ids_to_tokens(list(chat.stop_ids))) == set(stops.split())


def test_a_saved_template_keeps_mistrals_quirks_and_never_doubles_them(tmp_path):
    folder = families.save(tmp_path, "zephyr")
    first = chat_of(tmp_path, "model", "mistral_7b", folder)
    first.tokenizer.save_pretrained(folder)

    again = chat_of(tmp_path, "model", "mistral_7b", folder)

    plain = AutoTokenizer.from_pretrained(folder)
    for messages in (HI, DIALOGUE):
        expected = plain.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        assert first.prompt_ids(messages) == again.prompt_ids(messages) == expected
        assert expected.count(plain.bos_token_id) == plain.decode(expected).count("<|system|>") == 1


def plain_dpo(network, pairs):
    """Three steps on all pairs, with no part of inco, TRL or DeepSpeed."""
    optimizer = torch.optim.AdamW(network.parameters(), 1e-3, weight_decay=0)
    schedule, start = get_cosine_schedule_with_warmup(optimizer, 1, 3), None
    for _ in range(3):
        logps = torch.stack([tiny.plain_logp(network, *row) for row in pairs]).view(-1, 2)
        start = logps.detach() if start is None else start
        chosen, rejected = (logps - start).T
        (-torch.nn.functional.logsigmoid(0.1 * (chosen - rejected))).mean().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return network.state_dict()


@pytest.mark.parametrize(
    ("model", "family", "external", "author"),
    [
        ("gemma2_9b", "gemma2", "qwen2p5_72b", "qwen2"),
        ("mistral_7b", "zephyr", "llama3p3_70b", "llama3p3"),
        ("llama3_8b", "qwen2", "athene_70b", "llama3"),
    ],
)
def test_a_job_on_dialogues_equals_plain_transformers(tmp_path, model, family, external, author):
    policy = families.save(tmp_path, family)
    rows = [{"messages": [*DIALOGUE[i % 2 : -1], turn("user", f"Why {i}?")]} for i in range(5)]
    options = (
        "dataset=file eval=heldout dtype=float32 reward.dtype=float32 max_new_tokens=14 temp=0"
    )
    recipe = "train.lr=1e-3 objective.beta=0.1 train.epochs=3 prefix=4"

    job = run_here(
        tmp_path,
        *(f"model={model}", f"model.name={policy}", *options.split(), *recipe.split()),
        *(f"external={external}", f"external.name={families.save(tmp_path, author)}"),
        f"reward.name={tiny.save_armorm(tmp_path / 'reward')}",
        f"dataset.path={write_jsonl(tmp_path / 'a.jsonl', rows)}",
    )

    plain, saved = tiny.reference(policy), AutoTokenizer.from_pretrained(job.folder / "model")
    messages = {row["prompt_id"]: row["messages"] for row in job.stage_rows("prompts")}
    candidates, pairs = job.stage_rows("pair"), {}
    for weighed in job.stage_rows("weigh"):
        row = candidates[weighed["candidate"]]
        prompt, ids = row["prompt_ids"].tolist(), row["response_ids"].tolist()
        turns = messages[row["prompt_id"]]
        if family == "gemma2" and turns[0]["role"] == "system":
            turns = [turn("user", "Be brief.\n\nHi"), *turns[2:]]
        assert prompt == saved.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
        logps, own = tiny.plain_logps(plain, prompt, ids), row["prefix_tokens"]
        assert ids[own:] == logps.argmax(-1)[own:].tolist()
        assert weighed["logp"] == pytest.approx(logps[range(len(ids)), ids].sum().item(), abs=1e-4)
        if row["role"]:
            pairs[row["prompt_id"], row["role"]] = prompt, ids
    assert len(pairs) == 8
    expected = plain_dpo(plain, [pairs[key] for key in sorted(pairs)])
    start, trained = (tiny.reference(f).state_dict() for f in (policy, job.folder / "model"))
    assert_same_update(trained, expected, start)
    assert job.result["eval"]["heldout"]["n"] == 1


def test_remote_code_runs_only_when_asked_for_and_is_in_the_key(tmp_path):
    folder = tiny.save_language_model(tmp_path / "model")
    code = (
        "from transformers import LlamaConfig, LlamaForCausalLM\n"
        "class OwnConfig(LlamaConfig):\n    model_type = 'own'\n"
        "class Own(LlamaForCausalLM):\n    config_class = OwnConfig\n"
    )
    (folder / "own.py").write_text(code)
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.Own"}
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"model_type": "own", "auto_map": classes})
    )

    def model(*overrides):
        config = configure(f"external.name={folder}", *overrides).external
        return resolve("external", config, Store(tmp_path), online=False)

    with pytest.raises(UserError, match=r"add external\.remote_code=true"):
        load_language_model(model(), "float32")
    trusted = model("external.remote_code=true")
    assert type(load_language_model(trusted, "float32")).__name__ == "Own"
    (folder / "own.py").write_text(code + "# changed\n")
    assert model("external.remote_code=true").key != trusted.key
