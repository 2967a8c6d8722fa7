"""python -m inco.sweep FOLDER: a sweep's table, results.csv and report.html, from its folder."""

import argparse
import os
import sys
from pathlib import Path

from inco.errors import UserError
from inco.process import ENVIRONMENT
from inco.sweep.closing import close
from inco.sweep.folder import SweepFolder


def main() -> None:
    parser = argparse.ArgumentParser("python -m inco.sweep", description=__doc__)
    parser.add_argument("folder", type=Path, help="such as multirun/DATE/TIME")
    parser.add_argument("--wandb", action="store_true", help="save a W&B Report instead")
    arguments = parser.parse_args()
    os.environ.update(ENVIRONMENT | os.environ)
    try:
        folder = SweepFolder(arguments.folder)
        if arguments.wandb:
            from inco.sweep.workspace import save_report

            print(save_report(folder))
        elif not close(folder):
            sys.exit(1)
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
