"""The DAGs on the oldest supported Airflow, which has none of this package's libraries."""

import json
import os
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.servers import unavailable

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[1]
PYTHON = Path(sys.prefix, "oldest-airflow/bin/python")
LOAD = """
import json, airflow
from airflow.serialization.serialized_objects import SerializedDAG
from churn_pipeline.airflow.dags import workspace_dags
from churn_pipeline.airflow.plugin import ReportPlugin
dags = workspace_dags(".")
for dag in dags.values():
    dag.validate()
    SerializedDAG.from_dict(SerializedDAG.to_dict(dag))
print(json.dumps([airflow.__version__, [*dags], len(ReportPlugin().external_views)]))
"""


def test_the_dags_and_the_plugin_load_on_the_oldest_airflow(live, tmp_path):
    if not PYTHON.exists():
        unavailable("`make test` has not installed the oldest Airflow")
    live.set("gate", approval=True)
    live.set("airflow", shards=2)
    own = {"AIRFLOW_HOME": str(tmp_path), "PYTHONPATH": str(CHECKOUT), "CHURN_WORKSPACES": "."}
    done = live.process(PYTHON, "-c", LOAD, env=os.environ | own)
    assert done.returncode == 0, done.stderr
    version, dags, pages = json.loads(done.stdout.splitlines()[-1])
    assert (len(dags), pages) == (5, 1)
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    required = project["optional-dependencies"]["airflow"][0]
    assert required == f"apache-airflow>={version.removesuffix('.0')},<4"
