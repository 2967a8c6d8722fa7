"""From a model's name to its identity and its files."""

import json
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, errors, snapshot_download
from safetensors import SafetensorError, safe_open

from inco.config.models import ChatModelConfig, ModelConfig
from inco.errors import UserError
from inco.store import Input, Store, digest, stamps

SAFETENSORS, OLD_WEIGHTS = "*.safetensors", "pytorch_model*.bin"
INDEX = "model.safetensors.index.json"
DESCRIPTIONS = ["*.json", "*.txt", "*.jinja", "*.model"]  # config, tokenizer and template


@dataclass(frozen=True, kw_only=True)
class Quirks:
    """What a config says of a model beyond its files; see `ChatModelConfig`."""

    remote_code: bool = False
    stop_tokens: tuple[str, ...] = ()
    bos: bool = False
    empty_system: bool = False

    @property
    def descriptions(self) -> list[str]:
        return [*DESCRIPTIONS, "*.py"] if self.remote_code else DESCRIPTIONS


@dataclass(frozen=True, kw_only=True)
class Model(Input):
    name: str
    """A Hub id or an absolute path."""
    commit: str | None = None
    """None for a folder."""
    group: str = "model"
    """The config group that names it."""
    quirks: Quirks = Quirks()

    @property
    def short_name(self) -> str:
        return Path(self.name).name

    @property
    def origin(self) -> Path | None:
        return None if self.commit else Path(self.name).parent

    def folder(self, *, weights: bool = True) -> Path:
        """The model's files, downloaded if they are not here yet; the `weights` too, or not."""
        if self.commit is None:
            self.refuse_if_edited()
            return Path(self.name)
        if not weights:
            return self._download(self.quirks.descriptions)
        folder = self._download([*self.quirks.descriptions, SAFETENSORS])
        return folder if any(folder.glob(SAFETENSORS)) else self._download([OLD_WEIGHTS])

    def weight_bytes(self, dtype: str) -> int:
        """A large model's index tells, so one that cannot fit is refused before its download."""
        folder = self.folder(weights=False)
        index = read_settings(folder / INDEX).get("metadata", {}) if self.commit else {}
        config = read_settings(folder / "config.json")
        stored = config.get("dtype") or config.get("torch_dtype")
        size = index.get("total_size") or sum(f.stat().st_size for f in weight_files(self.folder()))
        return size * (2 if dtype == "float32" else 1) // (2 if stored == "float32" else 1)

    def refuse_if_classifier(self) -> None:
        """With tied embeddings it would load as a language model, and write nonsense."""
        config = read_settings(self.folder(weights=False) / "config.json")
        for kind in config.get("architectures") or ():
            if "Classification" in kind or "Reward" in kind:
                raise UserError(
                    f"{self.group}.name={self.name} is a {kind}, which writes no text. Name a "
                    "language model, and give a reward model as reward.name."
                )

    def _download(self, patterns: list[str]) -> Path:
        # Subfolders and Mistral's consolidated file hold the same weights again.
        options: dict[str, Any] = {
            "revision": self.commit,
            "allow_patterns": patterns,
            "ignore_patterns": ["*/*", "consolidated*"],
        }
        try:
            return Path(snapshot_download(self.name, **options))
        except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
            raise UserError(f"{self.name} is needed, but {_cause_and_fix(error)}") from error


def weight_files(folder: Path) -> list[Path]:
    return sorted(folder.glob(SAFETENSORS)) or sorted(folder.glob(OLD_WEIGHTS))


def read_settings(file: Path) -> dict[str, Any]:
    try:
        return json.loads(file.read_bytes()) if file.is_file() else {}
    except ValueError as error:
        raise UserError(f"{file} is not JSON: {error}. Mend it, or copy it again.") from error


def resolve(key: str, config: ModelConfig, store: Store, *, online: bool) -> Model:
    """Pin the model of config group `key` to a commit, or to the content of its folder."""
    quirks = Quirks(remote_code=config.remote_code)
    if isinstance(config, ChatModelConfig):
        stops = tuple(config.stop_tokens)
        quirks = replace(
            quirks, stop_tokens=stops, bos=config.bos, empty_system=config.empty_system
        )
    model = _locate(key, config, quirks, store, online=online)
    pinned = model.key if quirks == Quirks() else model.key and f"{model.key}+{digest(quirks)}"
    return replace(model, key=pinned, group=key, quirks=quirks)


def _locate(key: str, config: ModelConfig, quirks: Quirks, store: Store, *, online: bool) -> Model:
    folder = Path(config.name).expanduser()
    if folder.is_dir():
        _check_folder(f"{key}.name={config.name}", folder)
        described = [file for pattern in quirks.descriptions for file in folder.glob(pattern)]
        seen = stamps(files := described + weight_files(folder))
        content = {file.name: store.content_hash(file) for file in files}
        return Model(key=digest(content), seen=seen, name=str(folder.resolve()))
    try:
        commit = hub_commit(config.name, config.revision, "model", online=online)
    except errors.HFValidationError as error:
        raise UserError(f"{key}.name={config.name} is not a folder. Check the path.") from error
    except errors.RevisionNotFoundError as error:
        raise UserError(
            f"{key}.revision={config.revision} is no branch or tag of {config.name}. Check it, or "
            "leave it out."
        ) from error
    except (errors.HfHubHTTPError, errors.RevisionResolutionError) as error:
        revision = f" at {key}.revision={config.revision}" if config.revision else ""
        raise UserError(
            f"{key}.name={config.name}{revision} is not a folder, and {_cause_and_fix(error)}"
        ) from error
    return Model(key=commit and f"{config.name}@{commit}", name=config.name, commit=commit)


def hub_commit(name: str, revision: str | None, repo_type: str, *, online: bool) -> str | None:
    """The local Hub cache is asked first, so a commit upstream changes no key in mid-sweep."""
    ask = partial(HfApi().resolve_revision, name, repo_type=repo_type, revision=revision)
    try:
        return ask(local_files_only=True).resolved
    except errors.RevisionResolutionError:
        return ask().resolved if online else None


def _check_folder(setting: str, folder: Path) -> None:
    if not (folder / "config.json").is_file() or not weight_files(folder):
        raise UserError(
            f"{setting} has no config.json or no weights. Name a folder that `save_pretrained` "
            "wrote."
        )
    if not any(folder.glob("tokenizer*")) and not any(folder.glob("vocab.*")):
        raise UserError(f"{setting} has no tokenizer. Save it there with `save_pretrained`.")
    for name in ("config.json", "generation_config.json", "tokenizer_config.json"):
        read_settings(folder / name)
    shards = set(read_settings(folder / INDEX).get("weight_map", {}).values())
    if missing := sorted(name for name in shards if not (folder / name).is_file()):
        raise UserError(f"{setting} lacks {missing[0]}. Copy it again.")
    for file in folder.glob(SAFETENSORS):
        try:
            safe_open(file, "numpy")  # reads the header, and checks the file's length against it
        except SafetensorError as error:
            raise UserError(f"{setting} has a damaged {file.name}. Copy it again.") from error


def _cause_and_fix(error: Exception) -> str:
    if isinstance(error, errors.HfHubHTTPError):
        return (
            f"the Hub refuses it (HTTP {error.response.status_code}). Check the name; for a gated "
            "model, accept its licence and run `hf auth login`."
        )
    return (
        "it is not in the Hub cache, with the Hub offline or out of reach. Fetch it with "
        "`hf download` on a machine that has a connection."
    )
