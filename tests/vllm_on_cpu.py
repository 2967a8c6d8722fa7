"""Run launch.py with vLLM as the back end, on a machine where vLLM cannot generate.

Everything on the caller's side of vLLM is real: arguments, config, validation, stop rules and
output assembly. Only its engine core is replaced, by transformers choosing the likeliest token.
Each engine's config and each request's settings go to vllm_calls.json.
"""

import atexit
import json
import os
from dataclasses import replace
from pathlib import Path
from unittest.mock import create_autospec

os.environ.update(VLLM_TARGET_DEVICE="cpu", VLLM_HOST_IP="127.0.0.1")

import msgspec
import numpy as np
import tiny
import torch
from vllm.usage.usage_lib import is_usage_stats_enabled
from vllm.v1.core.sched.utils import check_stop
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs
from vllm.v1.engine.core_client import EngineCoreClient, SyncMPClient
from vllm.v1.outputs import LogprobsLists
from vllm.v1.request import Request

from inco import cli, job

CALLS = []


def logprobs(logits, wanted):
    """As the engine sends them: the chosen token first."""
    if not wanted:
        return None
    tokens = torch.tensor([[logits.argmax(), *wanted]])
    return LogprobsLists(
        tokens.numpy(), logits.log_softmax(-1)[tokens].detach().numpy(), np.ones(1)
    )


def make_core(*, vllm_config, **_):
    config, waiting = vllm_config.model_config, []
    network = tiny.reference(config.model)
    call = {
        "model": config.model,
        "dtype": str(config.dtype),
        "max_model_len": config.max_model_len,
        "model_defaults": config.get_diff_sampling_param(),
        "prefix_caching": vllm_config.cache_config.enable_prefix_caching,
        "tensor_parallel": vllm_config.parallel_config.tensor_parallel_size,
        "usage_stats": is_usage_stats_enabled(),
        "requests": [],
    }
    CALLS.append(call)

    def finish_one():
        request = Request.from_engine_core_request(waiting.pop(), None)  # the last comes first
        call["requests"].append(msgspec.structs.asdict(request.sampling_params))
        while not request.num_output_tokens or not check_stop(request, config.max_model_len):
            logits = network(torch.tensor([list(request.all_token_ids)])).logits
            request.append_output_token_ids(logits[0, -1].argmax().item())
        output = EngineCoreOutput(
            request_id=request.request_id,
            new_token_ids=list(request.output_token_ids),
            new_logprobs=logprobs(logits[0, -1], request.sampling_params.logprob_token_ids),
            finish_reason=request.get_finished_reason(),
            stop_reason=request.stop_reason,
        )
        return EngineCoreOutputs(outputs=[output])

    core = create_autospec(SyncMPClient, instance=True)
    core.get_supported_tasks.return_value = ("generate",)
    core.dp_engines_running.return_value = False
    core.add_request.side_effect = waiting.append
    core.get_output.side_effect = finish_one
    return core


if __name__ == "__main__":
    EngineCoreClient.make_client = make_core
    detect = job.detect
    job.detect = lambda runtime: replace(detect(runtime), backend="vllm")
    atexit.register(lambda: Path("vllm_calls.json").write_text(json.dumps(CALLS, default=str)))
    cli.main()
