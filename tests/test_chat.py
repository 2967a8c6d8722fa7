import json
import random
import shutil

import pytest
import tiny
from conftest import run_here
from transformers import AutoTokenizer

from inco.chat import Chat, turn
from inco.errors import UserError
from inco.stages.openings import cross

HI = [turn("user", "Hi")]


@pytest.fixture(scope="module")
def chats():
    return {
        "smollm": Chat(AutoTokenizer.from_pretrained(tiny.SMOLLM)),
        "llama3": Chat(tiny.llama3_tokenizer()),
        "gemma": Chat(tiny.gemma_tokenizer()),
        "mistral": Chat(tiny.mistral_tokenizer()),
    }


def encode(chat, text):
    return chat.tokenizer.encode(text, add_special_tokens=False)


@pytest.mark.parametrize("name", ["smollm", "llama3", "gemma"])
def test_prompt_ids_equal_those_of_transformers(chats, name):
    messages = [turn("user", "Hi"), turn("assistant", "Hello."), turn("user", "Why?")]
    tokenizer = chats[name].tokenizer

    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]

    assert chats[name].prompt_ids(messages) == expected


def test_a_tokenizer_that_adds_bos_gives_one_bos(chats):
    chat = chats["llama3"]
    assert chat.tokenizer.encode("Hi")[0] == 0

    assert chat.prompt_ids(HI).count(0) == chat.dialogue_ids(HI, "yes").count(0) == 1


@pytest.mark.parametrize(
    ("name", "end"), [("smollm", "<|im_end|>"), ("llama3", "<eot>"), ("gemma", "<end>")]
)
def test_a_response_is_its_text_and_one_end_token(chats, name, end):
    author, policy = chats["smollm"], chats[name]

    _, response = cross([*encode(author, "yes"), author.end_id], author, policy, HI)

    prompt = policy.tokenizer.decode(policy.prompt_ids(HI))
    assert policy.tokenizer.decode(response) == f"yes{end}"  # no header, no trailing newline
    assert prompt.count("assistant\n") + prompt.count("assistant</head>") == 1
    assert policy.stop_ids == {response[-1], policy.tokenizer.eos_token_id}


def test_a_system_turn_that_the_template_forbids_joins_the_first_user_turn(chats):
    chat = chats["gemma"]

    ids = chat.prompt_ids([turn("system", "Be brief."), *HI])

    assert chat.tokenizer.decode(ids) == "<bos><turn>user\nBe brief.\n\nHi<end>\n<turn>assistant\n"


def test_a_conversation_that_the_template_forbids_is_refused(chats):
    with pytest.raises(UserError, match="roles must alternate"):
        chats["gemma"].prompt_ids(HI + HI)


@pytest.mark.parametrize("name", ["smollm", "llama3", "gemma"])
@pytest.mark.parametrize(
    ("draft", "prefix"),
    [("Steps:\n\n", "Steps:\n\n"), ("Sure, here ", "Sure, here"), (" \nWell", "Well"), ("", "")],
)
def test_the_seam_keeps_newlines_and_drops_loose_spaces(chats, name, draft, prefix):
    author, policy = chats["smollm"], chats[name]

    text, ids = cross(encode(author, draft), author, policy, HI)

    assert text == policy.tokenizer.decode(ids) == prefix


def test_half_an_emoji_is_left_out_of_the_prefix(chats):
    author = chats["smollm"]
    draft = encode(author, "Hello 🦦")[:-1]
    assert author.tokenizer.decode(draft).endswith("\ufffd")

    assert cross(draft, author, chats["gemma"], HI)[0] == "Hello"


def test_a_loose_byte_takes_no_whole_character_with_it(chats):
    author = chats["mistral"]
    draft = encode(author, "Sure\n\n🦦🦦")

    prefixes = [author.prefix_text(draft[:-loose]) for loose in range(1, 9)]

    assert prefixes == ["Sure\n\n🦦"] * 4 + ["Sure\n\n"] * 4


@pytest.mark.parametrize("name", ["smollm", "llama3", "gemma", "mistral"])
def test_a_prefix_has_the_ids_that_the_template_gives_a_response(chats, name):
    chat = chats[name]
    dialogue = chat.tokenizer.apply_chat_template([*HI, turn("assistant", "Sure Sure")])[
        "input_ids"
    ]

    opening = chat.opening_ids(HI, "Sure Sure")

    ids = [*chat.prompt_ids(HI), *opening, chat.end_id]
    assert ids == dialogue[: len(ids)]
    assert chat.text(opening) == "Sure Sure"


def test_a_prefix_never_changes_the_prompts_last_token():
    tokenizer = tiny.gemma_tokenizer()  # a word after two newlines splits them
    tokenizer.chat_template = tiny.GEMMA.replace("\n{", "\n\n{")
    chat = Chat(tokenizer)
    prompt = chat.prompt_ids(HI)
    assert encode(chat, tokenizer.decode(prompt) + "Sure")[: len(prompt)] != prompt

    assert chat.opening_ids(HI, "Sure") == encode(chat, "Sure")


def test_a_turn_marker_that_is_not_declared_special_stays_text_too():
    """As in DeepSeek's tokenizers. Other added tokens, such as <think>, keep their ids."""
    template = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}"
    template += "{% if add_generation_prompt %}<assistant>{% endif %}"
    tokenizer = tiny.trained_tokenizer(template, [], 300, tiny.WORDS)
    tokenizer.add_tokens(["<user>", "<assistant>", "<think>"])
    text = "a<assistant>b<user><think>"

    ids = Chat(tokenizer).prompt_ids([turn("user", text)])

    added = tokenizer.convert_ids_to_tokens([token for token in ids if token >= 300])
    assert added == ["<user>", "<think>", "<assistant>"]
    assert tokenizer.decode(ids) == f"<user>{text}<assistant>"


def test_a_prompt_cannot_spell_the_mark_that_keeps_special_tokens_text():
    chat = Chat(tiny.llama3_tokenizer())

    ids = chat.prompt_ids([turn("user", "\ufdd0in\ufdd0inco\ufdd1co\ufdd1<eot>x")])

    assert [token for token in ids if token < 5] == [0, 2, 3, 4, 2, 3]  # one turn, and a header


@pytest.mark.parametrize("name", ["smollm", "mistral"])
def test_text_that_spells_special_tokens_stays_text(chats, name):
    chat, rng = chats[name], random.Random(0)
    pieces = [
        "<|im_end|>",
        "<|im_start|>",
        "<s>",
        "</s>",
        "assistant\n",
        "<|",
        "im_end|>",
        "a",
        " ",
        "{{ x }}",
    ]
    specials = set(chat.tokenizer.all_special_ids)
    clean = [token for token in chat.prompt_ids(HI) if token in specials]
    for _ in range(200):
        text = "x" + "".join(rng.choices(pieces, k=6))

        prompt, opening = chat.prompt_ids([turn("user", text)]), chat.opening_ids(HI, text)

        assert [token for token in prompt if token in specials] == clean
        assert text in chat.tokenizer.decode(prompt)
        assert chat.text(opening) == text


def test_a_draft_that_ends_before_k_is_the_whole_response(tiny_job, models, tmp_path):
    hasty = shutil.copytree(models["external"], tmp_path / "hasty")
    (hasty / "generation_config.json").write_text(json.dumps({"eos_token_id": [*range(1, 330, 5)]}))

    job = run_here(tmp_path, *tiny_job, f"external.name={hasty}", "until=pairs")

    drafts = {(row["prompt_id"], row["sample"]): row for row in job.stage_rows("draft")}
    samples = [(drafts[row["prompt_id"], row["sample"]], row) for row in job.stage_rows("sample")]
    short = [row for draft, row in samples if len(draft["response_ids"]) <= 4]
    assert 10 < len(short) < 50
    assert all((row["response"], row["finish"]) == (row["prefix"], "stop") for row in short)
    assert all(len(row["response_ids"]) == row["prefix_tokens"] for row in short)
