"""Loading tokenizers and weights."""

from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from inco.chat import Chat
from inco.errors import UserError
from inco.models import attention
from inco.models.location import Model, read_settings

GENERATION = "generation_config.json"
UNLIMITED = 2**31


def load_config(model: Model) -> Any:
    return AutoConfig.from_pretrained(model.folder(), trust_remote_code=False)


def load_tokenizer(model: Model) -> Any:
    return AutoTokenizer.from_pretrained(model.folder(), trust_remote_code=False)


def load_chat(model: Model) -> Chat:
    declared = read_settings(model.folder() / GENERATION).get("eos_token_id")
    stop_ids = [declared] if isinstance(declared, int) else declared or []
    return Chat(load_tokenizer(model), stop_ids)


def context_length(model: Model) -> int:
    config = load_config(model).get_text_config()
    return getattr(config, "max_position_embeddings", None) or UNLIMITED


def load_language_model(model: Model, dtype: str) -> Any:
    """With inco's attention where the architecture allows it, else as transformers has it."""
    return load_weights(
        AutoModelForCausalLM, model, dtype, fast=attention.serves(load_config(model))
    )


def tokens_per_pass(model: Model, micro_tokens: int) -> int:
    """Off the fast path a pair gets a pass to itself, as padding would multiply the tokens."""
    return micro_tokens if attention.serves(load_config(model)) else 1


def load_weights(auto_class: Any, model: Model, dtype: str, *, fast: bool = False) -> Any:
    """transformers fills a missing tensor with random numbers; here that is an error."""
    # transformers 5.19 picks SDPA for Gemma-2, which leaves out the soft cap.
    capped = getattr(load_config(model).get_text_config(), "attn_logit_softcapping", None)
    network, info = auto_class.from_pretrained(
        model.folder(),
        dtype=getattr(torch, dtype),
        trust_remote_code=False,
        output_loading_info=True,
        attn_implementation=attention.NAME if fast else "eager" if capped else None,
    )
    if missing := sorted(info["missing_keys"]):
        raise UserError(
            f"{model.name} is not a whole {type(network).__name__}: it has no "
            f"{', '.join(missing[:3])}. Choose a model that was trained for this role."
        )
    return network.eval()
