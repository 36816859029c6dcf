"""Writes tests/releases/VERSION-*.zip: small workspaces with a past, as this release leaves them.

Each holds `expected.json`, which is what the same release went on to do on the next night.
"""

import json
import shutil
import subprocess
import tempfile
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path

import pyarrow as pa

from churn_pipeline.workflows.cycle import run_cycle
from tests.support.servers import postgres_server
from tests.support.sources import Source
from tests.support.steps import waiting_for_history
from tests.support.workspace import Workspace, month

RELEASES = Path(__file__).parents[1] / "releases"
SOURCES = {
    "flag": Source("flag", customers=1500),
    "dated": Source("date", is_dated=True, customers=1500),
    "deleted": Source("deleted", customers=1500),
    "inactive": Source("inactive", customers=1500),
}
NIGHTS = [month(number) + timedelta(days) for number in range(7, 13) for days in (0, 14)]
NEXT_NIGHT = month(13)


def night(workspace, source, day, **options):
    workspace.today = day
    source.load(workspace, day)
    with workspace.open(today=lambda: day) as opened, waiting_for_history():
        run_cycle(opened, **options)


def live(workspace, source):
    """Half a year with a control group, contacts, an opt-out and an erasure."""
    workspace.today = NIGHTS[0]
    source.load(workspace, NIGHTS[0])
    source.init(workspace, "--control", "20%", "--value", "Balance")
    workspace.set("training", every_days=1000, history_leavers=100)
    workspace.set("list", carry=["Surname"])
    for day in NIGHTS:
        night(workspace, source, day)
        if day == month(11):
            staying = source.current_on(NEXT_NIGHT)
            first, forgotten, *rest = (c for c in workspace.at_risk().customer_id if c in staying)
            workspace.sql(f"insert into churn_suppressions values ({first}, null, 'opted out')")
            contacts = {"customer_id": rest[:40], "contacted_on": [day] * 40}
            workspace.append(pa.table(contacts), "churn_contacts")
            workspace.churn("forget", "--yes", forgotten)
    return forgotten


def next_night(workspace, source):
    """What a night gives, and then what a training on the same day learns from."""
    night(workspace, source, NEXT_NIGHT)
    scores, listed = workspace.scores(), workspace.at_risk()
    controls = workspace.sql(
        f"select * from churn_at_risk_history where is_control and as_of = '{NEXT_NIGHT}'"
    )
    realised = workspace.sql("select * from churn_performance where segment = 'all' order by as_of")
    found = {
        "champion": scores.model_version[0],
        "scored": scores.customer_id.tolist(),
        "probability": scores.probability.round(6).tolist(),
        "listed": sorted(listed.customer_id),
        "controls": sorted(controls.customer_id),
        "realised leavers": realised.leavers.round(3).tolist(),
        "impact": json.loads(workspace.churn("impact", "--json"))["overall"],
    }
    night(workspace, source, NEXT_NIGHT, retrain=True)
    newest = workspace.models().model_version.iloc[-1]
    data = json.loads((workspace.folder / "models" / newest / "card.json").read_text())["data"]
    return found | {"training": {key: data[key] for key in ("leavers", "dated_from", "dated_to")}}


def write(name, url):
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Workspace(Path(scratch, "live"), url)
        forgotten = live(workspace, SOURCES[name])
        workspace.sql("delete from customers")  # the tests load it again
        (workspace.folder / "in.parquet").unlink()
        if url.startswith("sqlite"):
            workspace.sql("vacuum")
        kept = Workspace(shutil.copytree(workspace.folder, Path(scratch, "kept")), url)
        if not url.startswith("sqlite"):
            dump = subprocess.check_output(["pg_dump", "--no-owner", url], text=True)
            lines = [line for line in dump.splitlines(True) if "restrict " not in line]
            (kept.folder / "database.sql").write_text("".join(lines))
            kept.set("source", url="postgresql:///bank")
        expected = next_night(workspace, SOURCES[name]) | {"forgotten": forgotten}
        (kept.folder / "expected.json").write_text(json.dumps(expected))
        archive = f"{version('churn-pipeline')}-{name}-{url.partition(':')[0]}"
        shutil.make_archive(str(RELEASES / archive), "zip", kept.folder)


if __name__ == "__main__":
    for name in SOURCES:
        write(name, "sqlite:///bank.db")
        with postgres_server() as server:
            write(name, f"{server}/postgres")
