"""Runs a study with the code beside this folder, which `--working-dir` may just have uploaded."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def run_study(name: str) -> None:
    sys.path.insert(0, str(ROOT / "platform"))  # ahead of any installed copy
    from angiosweep.cli.app import main

    main(["run", str(ROOT / "search_spaces" / f"{name}.yaml"), *sys.argv[1:]])
