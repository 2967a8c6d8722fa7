"""Loading tokenizers and weights."""

from functools import lru_cache
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from inco.chat import Chat, turn
from inco.errors import UserError
from inco.models import attention
from inco.models.location import Model, read_settings

GENERATION = "generation_config.json"
UNLIMITED = 2**31
EMPTY_SYSTEM = (
    "{% if messages[0]['role'] != 'system' %}"
    "{% set messages = [{'role': 'system', 'content': ''}] + messages %}{% endif %}"
)


def load_config(model: Model) -> Any:
    return _load(AutoConfig, model)


def load_tokenizer(model: Model) -> Any:
    """The model's quirks become part of its template, so that a saved model keeps them."""
    tokenizer, quirks = _load(AutoTokenizer, model), model.quirks
    if not tokenizer.chat_template or not (quirks.bos or quirks.empty_system):
        return tokenizer
    chat, template = Chat(tokenizer), tokenizer.get_chat_template()
    if quirks.empty_system and chat.takes_system_turn and EMPTY_SYSTEM not in template:
        template = EMPTY_SYSTEM + template
    if quirks.bos and tokenizer.bos_token_id not in chat.prompt_ids([turn("user", "Hi")]):
        template = "{{ bos_token or '' }}" + template
    tokenizer.chat_template = template
    return tokenizer


@lru_cache(4)  # most stages ask for one, and a large vocabulary takes a second to read
def load_chat(model: Model) -> Chat:
    declared = read_settings(model.folder(weights=False) / GENERATION).get("eos_token_id")
    stop_ids = [declared] if isinstance(declared, int) else declared or []
    tokenizer = load_tokenizer(model)
    named = map(tokenizer.get_added_vocab().get, model.quirks.stop_tokens)
    return Chat(tokenizer, [*stop_ids, *(index for index in named if index is not None)])


def context_length(model: Model) -> int:
    config = load_config(model).get_text_config()
    return getattr(config, "max_position_embeddings", None) or UNLIMITED


def load_language_model(model: Model, dtype: str) -> Any:
    """With inco's attention where the architecture allows it, else as transformers has it."""
    return load_weights(AutoModelForCausalLM, model, dtype, fast=is_served(model))


def tokens_per_pass(model: Model, micro_tokens: int) -> int:
    """Off the fast path a pair gets a pass to itself, as padding would multiply the tokens."""
    return micro_tokens if is_served(model) else 1


def load_weights(auto_class: Any, model: Model, dtype: str, *, fast: bool = False) -> Any:
    """transformers fills a missing tensor with random numbers; here that is an error."""
    # transformers 5.19 picks SDPA for Gemma-2, which leaves out the soft cap.
    capped = getattr(load_config(model).get_text_config(), "attn_logit_softcapping", None)
    network, info = _load(
        auto_class,
        model,
        dtype=getattr(torch, dtype),
        output_loading_info=True,
        attn_implementation=attention.NAME if fast else "eager" if capped else None,
    )
    if missing := sorted(info["missing_keys"]):
        raise UserError(
            f"{model.name} is not a whole {type(network).__name__}: it has no "
            f"{', '.join(missing[:3])}. Choose a model that was trained for this role."
        )
    return network.eval()


def is_served(model: Model) -> bool:
    """Whether the model takes the fast paths."""
    config = load_config(model)
    own_code = model.quirks.remote_code and getattr(config, "auto_map", None)
    return not own_code and attention.serves(config)


def _load(kind: Any, model: Model, **options: Any) -> Any:
    remote_code = model.quirks.remote_code
    try:
        folder = model.folder(weights=kind not in (AutoConfig, AutoTokenizer))
        return kind.from_pretrained(folder, trust_remote_code=remote_code, **options)
    except ValueError as error:
        if "trust_remote_code" not in str(error):
            raise
        raise UserError(
            f"{model.name} needs its own Python code to load. If you trust that code, add "
            f"{model.group}.remote_code=true."
        ) from error
