"""The rows of a dataset on the Hugging Face Hub, or in a folder that is laid out like one."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from huggingface_hub import errors

from inco.errors import UserError
from inco.models.location import hub_commit
from inco.store import Input, Store, digest


@dataclass(frozen=True, kw_only=True)
class Hub(Input):
    kind: Literal["hub"] = "hub"
    name: str
    subset: str | None
    split: str
    commit: str | None
    """None for a folder."""
    remote: bool

    def rows(self) -> Iterator[tuple[str, Any]]:
        """Each row after its place in the split."""
        import datasets

        datasets.disable_progress_bars()
        try:
            table = datasets.load_dataset(
                self.name, self.subset, split=self.split, revision=self.commit
            )
        except (ValueError, OSError, RuntimeError, datasets.exceptions.DatasetsError) as error:
            raise UserError(
                f"dataset.name={self.name} cannot be loaded: {error.__cause__ or error} Check "
                "dataset.name, dataset.subset and dataset.split, or read a copy with "
                "dataset.path=FILE."
            ) from error
        rows = (row for batch in table.data.to_batches(1024) for row in batch.to_pylist())
        return ((f"row {number}", row) for number, row in enumerate(rows, 1))


def resolve_hub(
    name: str, subset: str | None, split: str, revision: str | None, store: Store, *, online: bool
) -> Hub:
    """Pin a dataset to a commit, or to the content of its folder."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        files = {
            str(file.relative_to(folder)): file for file in folder.rglob("*") if file.is_file()
        }
        content = {k: store.content_hash(file) for k, file in files.items() if k[0] != "."}
        key, name = digest([content, subset, split]), str(folder.resolve())
        return Hub(key=key, name=name, subset=subset, split=split, commit=None, remote=False)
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
