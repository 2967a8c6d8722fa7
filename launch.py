"""Run inco from a checkout: python launch.py KEY=VALUE ..."""

from inco.cli import main

if __name__ == "__main__":
    main()
