"""Airflow loads the DAGs of this repository's workspace from here."""

from pathlib import Path

from churn_pipeline.airflow.dags import workspace_dags

globals().update(workspace_dags(Path(__file__).parents[1]))
