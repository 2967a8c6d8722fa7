"""Rewriting, hybrid and constrained data, and drafts from a dataset, through the stages."""

import pytest
import tiny
from conftest import run_here, write_jsonl
from transformers import AutoTokenizer

from inco.chat import turn
from inco.config import CONF
from inco.errors import UserError
from inco.generation.sampler import Sampler
from inco.stages.openings import QUESTION, REFERENCE, Rewriting
from inco.work import by_prompt


@pytest.fixture
def base(tiny_job):
    return [*tiny_job, "until=pairs"]


def test_hybrid_and_constrained_share_their_candidates_and_pair_them_differently(base, tmp_path):
    hybrid = run_here(tmp_path, *base, "strategy=hybrid").stage_rows("pair")
    constrained = run_here(tmp_path, *base, "strategy=constrained")

    assert constrained.computed == ["pair", "weigh"]
    lower = 0
    for prompt_id, forced in by_prompt(constrained.stage_rows("pair")).items():
        free = by_prompt(hybrid)[prompt_id]
        assert [row["source"] for row in free] == ["on_policy"] * 4 + ["off_policy"]
        rewards = [row["reward"] for row in free]
        roles = {row["role"]: row["reward"] for row in free}
        assert (roles["chosen"], roles["rejected"]) == (max(rewards), min(rewards))
        roles = {row["role"]: row["reward"] for row in forced if row["role"]}
        if rewards[4] == min(rewards):
            lower += 1
            assert roles == {}
        else:
            assert roles == {"chosen": rewards[4], "rejected": min(rewards)}
    assert constrained.result["data"]["dropped"] == {"external_lower": lower}


def test_a_rewrite_reads_its_draft_and_is_weighed_under_the_original_prompt(
    base, models, tmp_path, monkeypatch
):
    template = tmp_path / "template.txt"
    template.write_bytes(f"\ufeffQ {QUESTION}\r\nR {REFERENCE}\r\nQ {QUESTION}\r\n".encode())
    generate, asked = Sampler.generate, []

    def watched(self, requests, *rest):
        asked[:] = [request.tokens for request in requests]
        return generate(self, requests, *rest)

    monkeypatch.setattr(Sampler, "generate", watched)

    job = run_here(tmp_path, *base, "strategy=rewriting", f"strategy.template={template}")

    tokenizer, plain = (
        AutoTokenizer.from_pretrained(models["model"]),
        tiny.reference(models["model"]),
    )

    def ids(text):
        turns = [turn("user", text)]
        return tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]

    prompts = {row["prompt_id"]: row["messages"][0]["content"] for row in job.stage_rows("prompts")}
    drafts = [(prompts[row["prompt_id"]], row["response"]) for row in job.stage_rows("draft", 1)]
    assert sorted(asked) == sorted(ids(f"Q {q}\nR {draft.strip()}\nQ {q}") for q, draft in drafts)
    candidates = job.stage_rows("pair")
    for row in job.stage_rows("weigh"):
        candidate = candidates[row["candidate"]]
        prompt = ids(prompts[candidate["prompt_id"]])
        assert (candidate["prompt_ids"].tolist(), candidate["prefix"]) == (prompt, "")
        expected = tiny.plain_logp(plain, prompt, candidate["response_ids"].tolist()).item()
        assert row["logp"] == pytest.approx(expected, abs=1e-4)


def test_the_template_has_table_8s_structure_and_text_stays_text():
    template = (CONF / "strategy" / "rewriting.txt").read_text()
    assert template.index(QUESTION) < template.index(REFERENCE) < template.rindex(QUESTION)
    earlier = [turn("system", "s"), turn("user", "a"), turn("assistant", "b")]
    question, reference = rf"{REFERENCE} \1 {{0}}", f"{QUESTION} $x"

    request = Rewriting(drafts=None, template=f"{QUESTION}|{REFERENCE}").request(
        [*earlier, turn("user", question)], reference
    )

    assert request == [*earlier, turn("user", f"{question}|{reference}")]


def test_a_template_that_cannot_work_is_refused(base, tmp_path):
    (tmp_path / "bare.txt").write_text(QUESTION)

    for name, message in (("bare.txt", f"has no {REFERENCE}"), ("none.txt", "cannot be read")):
        with pytest.raises(UserError, match=message):
            run_here(tmp_path, *base, "strategy=rewriting", f"strategy.template={tmp_path / name}")
    with pytest.raises(UserError, match="With its opening, no prompt fits the 256 tokens"):
        run_here(tmp_path, *base, "strategy=rewriting")


def test_openings_are_cut_from_a_datasets_responses_in_the_policys_tokens(base, models, tmp_path):
    texts = ["A river flows down to the sea.", " No.", "The volcano is a mountain of fire."]
    rows = [{"prompt": "a", "response": texts[0]}, {"prompt": "a", "response": texts[1]}]
    rows += [{"prompt": "b", "messages": [turn("user", "b"), turn("assistant", texts[2])]}]
    rows += [{"prompt": "c", "response": None}]
    own = [override for override in base if not override.startswith("external")]
    own += ["external=dataset", f"dataset.path={write_jsonl(tmp_path / 'a.jsonl', rows)}"]

    job = run_here(tmp_path, *own, "eval=none", "prefix=6", "n_samples=3")

    tokenizer = AutoTokenizer.from_pretrained(models["model"])
    cut = [tokenizer.decode(tokenizer.encode(text.strip())[1:7]).rstrip() for text in texts]
    samples = job.table("samples.jsonl")
    assert [row["prefix"] for row in samples] == [cut[0], "No.", cut[0], *[cut[2]] * 3]
    assert len(cut[0]) < len(texts[0])
    assert (samples[1]["response"], samples[1]["finish"]) == ("No.", "stop")
    assert job.result["data"]["dropped"] == {"no_response": 1}
    with pytest.raises(UserError, match='line 1: found no "answer"'):
        run_here(tmp_path, *own, "eval=none", "external.column=answer")


def test_an_objective_with_no_reference_weighs_only_the_surveyed_prompts(base, tmp_path):
    def weighed(objective):
        job = run_here(tmp_path, *base, "weigh_prompts=2", f"objective={objective}")
        return sum(row["weight"] is not None for row in job.table("samples.jsonl"))

    assert [weighed(name) for name in ("simpo", "cpo", "orpo")] == [2 * 5] * 3
    assert weighed("dpo") == 2 * 5 + 8 * 2
