"""The vLLM back end, for NVIDIA GPUs. The driver has chosen this process's GPUs."""

import os
from collections.abc import Sequence

from vllm import LLM, SamplingParams, TokensPrompt

from inco.generation.protocol import Request, Sampling
from inco.models.location import Model
from inco.work import Advance


class VllmGenerator:
    def __init__(self, model: Model, *, dtype: str, max_length: int, gpus: int) -> None:
        os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")  # this process has threads
        self._engine = LLM(
            model=str(model.folder()),
            trust_remote_code=model.quirks.remote_code,
            dtype=dtype,
            max_model_len=max_length,
            tensor_parallel_size=gpus,
            enable_prefix_caching=True,
            generation_config="vllm",  # not the model's own top-k, penalties or length cap
            skip_tokenizer_init=True,
        )

    def generate(
        self,
        requests: Sequence[Request],
        sampling: Sampling,
        stop_ids: frozenset[int],
        advance: Advance,
    ) -> list[list[int]]:
        prompts = [TokensPrompt(prompt_token_ids=request.tokens) for request in requests]
        settings = [
            SamplingParams(
                n=1,
                temperature=sampling.temp,
                top_p=sampling.top_p,
                top_k=0,
                min_p=0.0,
                presence_penalty=0.0,
                frequency_penalty=0.0,
                repetition_penalty=1.0,
                watermarking=False,
                seed=request.seed,
                min_tokens=0,
                max_tokens=request.max_tokens,
                stop_token_ids=sorted(stop_ids),
                ignore_eos=True,  # `stop_ids` alone end a response, as in the PyTorch back end
                detokenize=False,
            )
            for request in requests
        ]
        # Outputs come in the order of the prompts, and their ids keep the stop token.
        outputs = self._engine.generate(prompts, settings, use_tqdm=False)
        advance(1)
        return [list(output.outputs[0].token_ids) for output in outputs]

    def next_logps(
        self, prompts: Sequence[list[int]], tokens: Sequence[int], advance: Advance
    ) -> list[list[float]]:
        settings = SamplingParams(
            temperature=0, max_tokens=1, logprob_token_ids=list(tokens), detokenize=False
        )
        inputs = [TokensPrompt(prompt_token_ids=prompt) for prompt in prompts]
        outputs = self._engine.generate(inputs, settings, use_tqdm=False)
        advance(1)
        steps = (output.outputs[0].logprobs[0] for output in outputs)
        return [[step[token].logprob for token in tokens] for step in steps]
