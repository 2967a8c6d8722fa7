"""python -m inco.sweep FOLDER: a sweep's tables, CSV files and report, from its folder."""

import argparse
import sys
from pathlib import Path

from inco.errors import UserError
from inco.process import set_environment
from inco.sweep.closing import close
from inco.sweep.comparing import check_baseline
from inco.sweep.folder import SweepFolder


def main() -> None:
    parser = argparse.ArgumentParser("python -m inco.sweep", description=__doc__)
    parser.add_argument("folder", type=Path, help="such as multirun/DATE/TIME")
    parser.add_argument("--wandb", action="store_true", help="save a W&B Report instead")
    parser.add_argument("--baseline", help="the job to compare with, in place of the sweep's own")
    arguments = parser.parse_args()
    set_environment()
    try:
        folder = SweepFolder(arguments.folder)
        folder.baseline = arguments.baseline or folder.baseline
        check_baseline(folder.jobs(), folder.baseline)
        if arguments.wandb:
            from inco.sweep.workspace import save_report

            print(save_report(folder))
        elif not close(folder):
            sys.exit(1)
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
