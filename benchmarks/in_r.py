"""Run a peer in R."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pandas as pd


def has_package(name: str) -> bool:
    command = ["Rscript", "-e", f"quit(status = !requireNamespace('{name}', quietly = TRUE))"]
    return bool(shutil.which("Rscript")) and subprocess.run(command).returncode == 0


def in_r(script: str, **tables: pd.DataFrame) -> pd.DataFrame:
    """The script reads each table as NAME.csv, and writes out.csv."""
    with tempfile.TemporaryDirectory() as folder:
        for name, table in tables.items():
            table.to_csv(Path(folder, f"{name}.csv"), index=False)
        subprocess.run(["Rscript", "-"], input=script, text=True, cwd=folder, check=True)
        return pd.read_csv(Path(folder, "out.csv"))
