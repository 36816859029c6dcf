"""Writes tests/releases/VERSION.zip: a small workspace, as this release leaves it."""

import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

from tests.support.workspace import Workspace, bank

RELEASES = Path(__file__).parents[1] / "releases"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder), "sqlite:///bank.db")
        workspace.load(bank(1500))
        workspace.init("--control", "10%", "--value", "Balance", quick=False)
        workspace.set("list", carry=["Surname"])
        workspace.churn("run")
        first, second = workspace.at_risk().customer_id[:2]
        workspace.sql(f"insert into churn_suppressions values ({first}, null, 'opted out')")
        workspace.churn("forget", second)
        workspace.churn("run")
        workspace.sql("vacuum")
        Path(folder, "in.parquet").unlink()
        shutil.make_archive(str(RELEASES / version("churn-pipeline")), "zip", folder)
