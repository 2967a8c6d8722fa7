"""A mistake about a model gets one message, before any weights are downloaded."""

import json
import shutil
from dataclasses import replace
from fnmatch import fnmatch
from types import SimpleNamespace

import pytest
from conftest import run_here
from huggingface_hub.errors import GatedRepoError

from inco.errors import UserError
from inco.hardware import detect
from inco.models.location import INDEX

ON_THE_HUB = [f"{group}.name=hub/{group}" for group in ("model", "external", "reward")]


class Gated(GatedRepoError):
    def __init__(self):
        self.response = SimpleNamespace(status_code=403)


@pytest.fixture
def hub(models, tmp_path, monkeypatch):
    """The tiny models as repositories. Only what is asked for reaches the `cache`."""
    hub = SimpleNamespace(root=tmp_path / "hub", cache=tmp_path / "cache", gated=set())
    for group, folder in models.items():
        shutil.copytree(folder, hub.root / group)

    def download(name, *, allow_patterns, **_):
        if name in hub.gated:
            raise Gated
        (target := hub.cache / name).mkdir(parents=True, exist_ok=True)
        for file in (tmp_path / name).iterdir():
            wanted = any(fnmatch(file.name, pattern) for pattern in allow_patterns)
            if wanted and not (target / file.name).exists():
                shutil.copy(file, target)
        return target

    monkeypatch.setattr("inco.models.location.snapshot_download", download)
    # Each test has its own files, and so its own commit.
    monkeypatch.setattr("inco.models.location.hub_commit", lambda *_, **__: tmp_path.name)
    return hub


def downloaded(hub):
    return sorted(file.parent.name for file in hub.cache.rglob("*.safetensors"))


@pytest.mark.parametrize("group", ["model", "external", "reward"])
def test_a_gated_model_is_found_first(hub, tiny_job, tmp_path, group):
    hub.gated.add(f"hub/{group}")

    with pytest.raises(UserError, match=f"hub/{group} is needed.*accept its licence"):
        run_here(tmp_path, *tiny_job, *ON_THE_HUB)

    assert downloaded(hub) == []


def test_a_missing_template_is_found_first(hub, tiny_job, tmp_path):
    (hub.root / "model" / "chat_template.jinja").unlink()

    with pytest.raises(UserError, match="hub/model has no chat template"):
        run_here(tmp_path, *tiny_job, *ON_THE_HUB)

    assert downloaded(hub) == []


def test_too_few_gpus_are_found_first(hub, tiny_job, tmp_path, monkeypatch):
    (hub.root / "external" / INDEX).write_text(
        json.dumps({"metadata": {"total_size": 135 * 2**30}})
    )
    one_gpu = {"gpus": ("0",), "gpu_bytes": 80 * 2**30}
    monkeypatch.setattr("inco.job.detect", lambda runtime: replace(detect(runtime), **one_gpu))

    with pytest.raises(UserError, match="135 GiB of weights in float32, more than 1 GPU"):
        run_here(tmp_path, *tiny_job, *ON_THE_HUB)

    assert downloaded(hub) == []


@pytest.mark.parametrize("override", ["temp=2.5", "external.temp=0.001", "eval.temp=3"])
def test_a_temperature_that_vllm_does_not_keep_is_found_first(
    hub, tiny_job, tmp_path, monkeypatch, override
):
    monkeypatch.setattr("inco.job.detect", lambda runtime: replace(detect(runtime), backend="vllm"))

    with pytest.raises(UserError, match="vLLM samples at temperatures from"):
        run_here(tmp_path, *tiny_job, *ON_THE_HUB, override)

    assert not hub.cache.exists()


def test_stored_drafts_need_only_their_authors_tokenizer(hub, tiny_job, tmp_path):
    run_here(tmp_path, *tiny_job, *ON_THE_HUB, "until=pairs")
    shutil.rmtree(hub.cache)

    run_here(tmp_path, *tiny_job, *ON_THE_HUB, "until=pairs", "prefix=2")

    assert downloaded(hub) == ["model", "reward"]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", '{"vocab_size": 400,}', "config.json is not JSON"),
        (
            "config.json",
            '{"model_type": "llama", "architectures": ["LlamaForSequenceClassification"]}',
            "writes no text",
        ),
        (INDEX, '{"weight_map": {"a": "model-2.safetensors"}}', "lacks model-2.safetensors"),
    ],
)
def test_a_spoiled_folder_is_named(models, tiny_job, tmp_path, file, content, message):
    (shutil.copytree(models["model"], tmp_path / "own") / file).write_text(content)

    with pytest.raises(UserError, match=message):
        run_here(tmp_path, *tiny_job, f"model.name={tmp_path / 'own'}")
