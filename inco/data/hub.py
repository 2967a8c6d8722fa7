"""The rows of a dataset on the Hugging Face Hub, or in a folder that is laid out like one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from huggingface_hub import errors

from inco.errors import UserError
from inco.files import Rows, numbered
from inco.models.location import hub_commit
from inco.store import Input, Store, digest, stamps


@dataclass(frozen=True, kw_only=True)
class Hub(Input):
    kind: Literal["hub"] = "hub"
    name: str
    subset: str | None
    split: str
    commit: str | None
    """None for a folder."""
    remote: bool

    def rows(self, columns: Sequence[str]) -> Rows:
        import datasets

        self.refuse_if_edited()
        datasets.disable_progress_bars()
        # The library knows a folder's files by their times alone, and would miss some edits.
        cache = None if self.remote else f"{datasets.config.HF_DATASETS_CACHE}/inco-{self.key}"
        try:
            table = datasets.load_dataset(
                self.name, self.subset, split=self.split, revision=self.commit, cache_dir=cache
            )
        except (ValueError, OSError, RuntimeError, datasets.exceptions.DatasetsError) as error:
            raise UserError(
                f"dataset.name={self.name} cannot be loaded: {error.__cause__ or error} Check "
                "dataset.name, dataset.subset and dataset.split, or read a copy with "
                "dataset.path=FILE."
            ) from error
        return numbered(table.data.to_batches(256))


def resolve_hub(
    name: str, subset: str | None, split: str, revision: str | None, store: Store, *, online: bool
) -> Hub:
    """Pin a dataset to a commit, or to the content of its folder."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        found = {str(file.relative_to(folder)): file for file in folder.rglob("*")}
        files = {k: file for k, file in found.items() if k[0] != "." and file.is_file()}
        seen = stamps(files.values())
        return Hub(
            key=digest([{k: store.content_hash(file) for k, file in files.items()}, subset, split]),
            seen=seen,
            name=str(folder.resolve()),
            subset=subset,
            split=split,
            commit=None,
            remote=False,
        )
    try:
        commit = hub_commit(name, revision, "dataset", online=online)
    except (
        errors.HFValidationError,
        errors.HfHubHTTPError,
        errors.RevisionResolutionError,
    ) as error:
        raise UserError(
            f"dataset.name={name} is not a folder, and the Hub does not have it or is out of "
            "reach. Check dataset.name and dataset.revision, or read a file with dataset.path=FILE."
        ) from error
    pinned = commit and digest([name, commit, subset, split])
    return Hub(key=pinned, name=name, subset=subset, split=split, commit=commit, remote=True)
