"""Tiny stand-ins for the paper's models: each family's special tokens and template quirks."""

import tiny

LLAMA = (
    "{{ bos_token }}{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n"
    "{{ m.content | trim }}<|eot_id|>{% endfor %}"
    "{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}"
)
# Always a system turn with a date, which is today's unless one is given.
DATED_LLAMA = (
    "{% set own = messages[0].role == 'system' %}"
    "{% set date = date_string if date_string is defined else strftime_now('%d %b %Y') %}"
    "{% set text = 'Today: ' + date + '\n\n' + (messages[0].content if own else '') %}"
    "{% set messages = [{'role': 'system', 'content': text}] + messages[own | int:] %}" + LLAMA
)
GEMMA = (
    "{{ bos_token }}{% for m in messages %}{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}"
    "<start_of_turn>{{ 'user' if m.role == 'user' else 'model' }}\n{{ m.content | trim }}"
    "<end_of_turn>\n{% endfor %}{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}"
)
# No BOS, and roles that are ordinary text.
ZEPHYR = (
    "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}{{ eos_token + '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>\n{% endif %}"
)
QWEN = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\nI am Q.<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
THINKING_QWEN = QWEN + (
    "{% if add_generation_prompt and enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
)
LLAMA_TOKENS = ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "<|end_of_text|>"]
QWEN_TOKENS = ["<|im_start|>", "<|im_end|>", "<|endoftext|>"]

FAMILIES = {
    "llama3": ("llama", LLAMA, LLAMA_TOKENS),
    "llama3p3": ("llama", DATED_LLAMA, [*LLAMA_TOKENS, "<|eom_id|>"]),
    "gemma2": ("gemma2", GEMMA, ["<start_of_turn>", "<end_of_turn>"]),
    "zephyr": ("mistral", ZEPHYR, []),
    "qwen2": ("qwen2", QWEN, QWEN_TOKENS),
    "qwen3": ("qwen3", THINKING_QWEN, QWEN_TOKENS),
}


def save(folder, family):
    """Vocabularies differ in size, so no two families split a text alike."""
    kind, template, specials = FAMILIES[family]
    if family == "zephyr":
        tokenizer = tiny.mistral_tokenizer()
        tokenizer.chat_template = template
    else:
        size = 300 + 20 * list(FAMILIES).index(family)
        tokenizer = tiny.trained_tokenizer(template, specials, size, tiny.WORDS)
    return tiny.save_language_model(folder / family, tokenizer, kind)
