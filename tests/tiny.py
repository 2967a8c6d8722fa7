"""Random two-layer models, and small real tokenizers with the quirks of well-known ones."""

import string
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    LlamaTokenizer,
    PreTrainedTokenizerFast,
)

import inco
from inco.models.location import Model

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
RANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

# As in Llama 3: the template writes BOS and trims content, and a turn ends with a token of its own.
LLAMA3 = (
    "<bos>{% for m in messages %}<head>{{ m.role }}</head>\n\n{{ m.content | trim }}<eot>"
    "{% endfor %}{% if add_generation_prompt %}<head>assistant</head>\n\n{% endif %}"
)
# As in Gemma 2: no system turn, alternating roles, and a newline after the end of a turn.
GEMMA = (
    "<bos>{% for m in messages %}{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}"
    "<turn>{{ m.role }}\n{{ m.content | trim }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
WORDS = r" ?\w+| ?[^\s\w]+|\s*\n+|\s+"

ARCHITECTURES = {
    "llama": {},
    "mistral": {"sliding_window": 6},
    "qwen2": {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1},
    "qwen3": {"head_dim": 16},
    "gemma2": {
        "head_dim": 16,
        "sliding_window": 6,
        "query_pre_attn_scalar": 4,
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 3.0,
    },
    "gpt2": {},  # on no fast path
}


def trained_tokenizer(template, specials, size, words):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(words), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    core.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=["<bos>", "<eos>", *specials],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    topics = (Path(inco.__file__).parent / "data" / "topics.txt").read_text()
    core.train_from_iterator([topics, "\n\n"] + ["\n\n"] * 50, trainer)
    core.post_processor = processors.TemplateProcessing("<bos> $A", special_tokens=[("<bos>", 0)])
    return PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<bos>", eos_token="<eos>", chat_template=template
    )


def llama3_tokenizer():
    return trained_tokenizer(LLAMA3, ["<head>", "</head>", "<eot>"], 400, WORDS)


def gemma_tokenizer():
    return trained_tokenizer(GEMMA, ["<turn>", "<end>"], 330, r" ?\S+|\s+(?!\S)|\s+")


def mistral_tokenizer():
    """As in Mistral-Instruct: SentencePiece with byte fallback, and a space before a response."""
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    merges = [("u", "r"), ("ur", "e"), ("S", "ure"), ("▁", "Sure")]
    pieces += ["▁", *string.ascii_letters, *string.punctuation, *map("".join, merges)]
    template = (
        "<s>{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
        "{% else %} {{ m.content }}</s>{% endif %}{% endfor %}"
    )
    vocab = {piece: index for index, piece in enumerate(pieces)}
    return LlamaTokenizer(vocab=vocab, merges=merges, chat_template=template)


def config(kind="llama", vocab_size=400, **settings):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    if kind != "gpt2":
        sizes |= {"intermediate_size": 64, "num_key_value_heads": 2}
    common = {
        "vocab_size": vocab_size,
        "max_position_embeddings": 256,
        "initializer_range": 0.2,
        "tie_word_embeddings": True,
        "bos_token_id": 0,
        "eos_token_id": 1,
        "pad_token_id": None,
    }
    return AutoConfig.for_model(kind, **sizes | common | ARCHITECTURES[kind] | settings)


def save_language_model(folder, tokenizer=None, kind="llama", seed=0, **settings):
    torch.manual_seed(seed)
    tokenizer = tokenizer or llama3_tokenizer()
    network = AutoModelForCausalLM.from_config(config(kind, len(tokenizer), **settings))
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_classifier(folder, tokenizer, kind="llama", **settings):
    torch.manual_seed(2)
    described = config(kind, len(tokenizer), **{"num_labels": 1} | settings)
    AutoModelForSequenceClassification.from_config(described).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_armorm(folder):
    """A Llama backbone beside the head's tensors, named as in ArmoRM's checkpoint."""
    torch.manual_seed(3)
    described = config(num_objectives=19, gating_temperature=10, gating_hidden_dim=8)
    described.architectures = ["LlamaForRewardModelWithGating"]
    described.auto_map = {"AutoModelForSequenceClassification": "modeling_custom.Missing"}
    backbone = AutoModelForCausalLM.from_config(described).model.state_dict(prefix="model.")
    shapes = {"regression_layer.weight": (19, 32), "reward_transform_matrix": (19, 19)}
    shapes["gating.logit_scale"] = (1,)
    for n, shape in enumerate([(8, 32), (8, 8), (8, 8), (19, 8)]):
        shapes |= {f"gating.layers.{n}.weight": shape, f"gating.layers.{n}.bias": shape[:1]}
    described.save_pretrained(folder)
    llama3_tokenizer().save_pretrained(folder)
    head = {name: torch.randn(shape) * 0.7 for name, shape in shapes.items()}
    save_file(dict(backbone) | head, folder / "model.safetensors", {"format": "pt"})
    return folder


def model(folder, group="model"):
    return Model(key=str(folder), name=str(folder), group=group)


def reference(folder):
    """The model as transformers runs it, with no part of inco."""
    return AutoModelForCausalLM.from_pretrained(
        folder, attn_implementation="eager", dtype=torch.float32
    ).eval()


def plain_logps(network, prompt, response):
    """Log-probabilities (T, V) at each response token, from one unbatched forward pass."""
    logits = network(torch.tensor([[*prompt, *response]])).logits[0]
    return logits[len(prompt) - 1 : -1].log_softmax(-1)


def plain_logp(network, prompt, response):
    return plain_logps(network, prompt, response)[range(len(response)), list(response)].sum()
