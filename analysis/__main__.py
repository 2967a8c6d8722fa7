"""python -m analysis FOLDER ...: the paper's tables and figures from sweeps' folders."""

import argparse
import sys
from pathlib import Path

from analysis.comparison import compare
from analysis.figures import write_figure
from analysis.formats import write_tables
from analysis.results import read_results
from inco.errors import UserError


def main() -> None:
    parser = argparse.ArgumentParser("python -m analysis", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="such as multirun/DATE/TIME")
    parser.add_argument("--out", type=Path, default=Path("outputs/paper"), help="%(default)s")
    arguments = parser.parse_args()
    try:
        write_all(arguments.folders, arguments.out)
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")


def write_all(folders: list[Path], out: Path) -> None:
    comparisons = list(filter(None, map(compare, read_results(folders))))
    if not comparisons:
        raise UserError("None of these folders holds a sweep of the paper, such as sweep=table4.")
    out.mkdir(parents=True, exist_ok=True)
    for comparison in comparisons:
        stem, table = out / comparison.name, comparison.results.table
        if not (done := sum(job.status == "done" for job in table.jobs)):
            print(f"{stem} is left as it is: none of its jobs is done")
            continue
        for suffix in (".png", ".pdf"):  # so that an earlier figure does not pass for this one
            stem.with_suffix(suffix).unlink(missing_ok=True)
        write_tables(stem, table.title, comparison.notes(), comparison.text())
        formats = "md, csv, tex, png, pdf" if write_figure(stem, comparison) else "md, csv, tex"
        print(f"{stem} ({formats}): {done} of {len(table.jobs)} jobs are done")


if __name__ == "__main__":
    main()
