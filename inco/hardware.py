"""What this machine has, found without starting CUDA in the driver."""

import importlib.util
import os
import platform
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from inco.config.schema import RuntimeConfig
from inco.errors import UserError

WEIGHT_SHARE = 0.7  # of a GPU's memory; the rest is for the key-value cache


@dataclass(frozen=True, kw_only=True)
class Machine:
    """The `runtime` settings, with every automatic choice made."""

    device: str
    gpus: tuple[str, ...]
    gpu_bytes: int
    fast_dtype: str
    backend: str
    ranks: int
    """On each node."""
    nodes: int
    node: int
    master: str | None
    port: int
    zero: int
    tensor_parallel: int | None
    micro_tokens: int
    activation_checkpointing: bool | None
    """None leaves it to training, which knows the model."""
    checkpoint_steps: int
    isolate: bool

    @property
    def world(self) -> int:
        """The ranks of all nodes."""
        return self.ranks * self.nodes

    @property
    def training_device(self) -> str:
        """Apple silicon samples and scores on its GPU, but weighs and trains on its CPU."""
        return "cuda" if self.device == "cuda" else "cpu"

    def gpus_per_replica(self, weight_bytes: int, *, external: bool) -> int:
        """The fewest GPUs that hold a model under vLLM: a power of two, to divide its heads."""
        if self.backend != "vllm":
            return 1
        if external and self.tensor_parallel:
            return self.tensor_parallel
        count = 1
        while weight_bytes > count * self.gpu_bytes * WEIGHT_SHARE and 2 * count <= len(self.gpus):
            count *= 2
        return count


def detect(runtime: RuntimeConfig) -> Machine:
    gpus = _visible_gpus() if runtime.device in ("auto", "cuda") else ()
    apple = platform.system() == "Darwin" and platform.machine() == "arm64"
    device = "cuda" if gpus else "mps" if apple and runtime.device != "cpu" else "cpu"
    if runtime.device not in ("auto", device):
        raise UserError(
            f"runtime.device={runtime.device}, but PyTorch finds no such device here. "
            "Use runtime.device=auto."
        )
    has_vllm = bool(gpus) and importlib.util.find_spec("vllm") is not None
    if runtime.backend == "vllm" and not has_vllm:
        raise UserError(
            "runtime.backend=vllm needs an NVIDIA GPU and the vllm extra "
            "(pip install -e '.[vllm]'). Use runtime.backend=auto."
        )
    for key in ("ranks", "tensor_parallel"):
        if gpus and (getattr(runtime, key) or 0) > len(gpus):
            raise UserError(
                f"runtime.{key}={getattr(runtime, key)} needs more GPUs than the {len(gpus)} "
                "visible here. Lower it, or leave it out."
            )
    gpu_bytes, fast_bfloat16 = _gpu_facts(gpus) if gpus else (0, _cpu_has_bfloat16())
    ranks = runtime.ranks or len(gpus) or 1
    return Machine(
        device=device,
        gpus=gpus,
        gpu_bytes=gpu_bytes,
        fast_dtype="bfloat16" if fast_bfloat16 else "float32",
        backend="vllm" if has_vllm and runtime.backend != "torch" else "torch",
        ranks=ranks,
        nodes=runtime.nodes,
        node=runtime.node or 0,
        master=runtime.master,
        port=runtime.port,
        zero=runtime.zero or (3 if gpus and ranks * runtime.nodes > 1 else 1),
        tensor_parallel=runtime.tensor_parallel,
        micro_tokens=runtime.micro_tokens or (4096 if gpus else 1024),
        activation_checkpointing=runtime.activation_checkpointing,
        checkpoint_steps=runtime.checkpoint_steps,
        isolate=runtime.isolate or device != "cpu",
    )


def _visible_gpus() -> tuple[str, ...]:
    """The GPUs that PyTorch can use, by their names in CUDA_VISIBLE_DEVICES."""
    if not shutil.which("nvidia-smi"):
        return ()
    import torch

    count = torch.cuda.device_count()  # asks NVML, which starts no CUDA context
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return tuple(listed.split(",")[:count] if listed else map(str, range(count)))


def _gpu_facts(gpus: tuple[str, ...]) -> tuple[int, bool]:
    """The smallest one's memory in bytes, and whether all have bfloat16 (Ampere or later)."""
    fields = "--query-gpu=index,uuid,memory.total,compute_cap"
    query = ["nvidia-smi", fields, "--format=csv,noheader,nounits"]
    lines = subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines()
    cards = [line.split(", ") for line in lines]
    # A MIG slice's name is that of no card.
    visible = [card for card in cards if card[0] in gpus or card[1].startswith(gpus)] or cards
    _, _, mebibytes, capabilities = zip(*visible, strict=True)
    # Unified memory is reported as "[N/A]".
    smallest = min((int(size) for size in mebibytes if size.isdigit()), default=0)
    return smallest * 2**20, min(map(float, capabilities)) >= 8


def _cpu_has_bfloat16() -> bool:
    info = Path("/proc/cpuinfo")
    return info.is_file() and bool({"avx512_bf16", "amx_bf16"} & set(info.read_text().split()))
