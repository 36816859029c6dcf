"""Each workspace's report as a page in the Airflow UI, for those who may read its DAG's logs.

The API server parses no DAG files, so CHURN_WORKSPACES names the folders for it.
"""

import os
from pathlib import Path
from typing import Any

from airflow.plugins_manager import AirflowPlugin

from churn_pipeline.airflow.broken_settings import settings_for_dags
from churn_pipeline.connections.folders import Place, storage_root
from churn_pipeline.domain.settings import REPORT_FILE, REPORTS_FOLDER

_NO_REPORT = "<p>There is no report yet. The first run writes one.</p>"


def _workspaces() -> dict[str, tuple[str, Place]]:
    """By the id of the scoring DAG: the workspace's name, and its report."""
    found = {}
    for folder in map(Path, filter(None, os.environ.get("CHURN_WORKSPACES", "").split(os.pathsep))):
        settings, _ = settings_for_dags(folder)
        found[f"{settings.dag_prefix}scoring"] = (
            settings.name,
            storage_root(settings.output.storage, folder) / REPORTS_FOLDER / REPORT_FILE,
        )
    return found


def _app(workspaces: dict[str, tuple[str, Place]]) -> Any:
    from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
    from airflow.api_fastapi.core_api.security import requires_access_dag
    from fastapi import Depends, FastAPI, HTTPException
    from fastapi.responses import HTMLResponse

    app = FastAPI(openapi_url=None)
    may_read = Depends(requires_access_dag("GET", DagAccessEntity.TASK_LOGS))

    @app.get("/{dag_id}/report", dependencies=[may_read])
    def report(dag_id: str) -> HTMLResponse:
        if dag_id not in workspaces:
            raise HTTPException(404)
        file = workspaces[dag_id][1]
        page = file.read_text("utf-8") if file.exists() else _NO_REPORT
        return HTMLResponse(page, headers={"Cache-Control": "no-store"})

    return app


class ReportPlugin(AirflowPlugin):
    name = "churn_report"

    def __init__(self) -> None:
        if workspaces := _workspaces():
            self.fastapi_apps = [{"app": _app(workspaces), "url_prefix": "/churn", "name": "Churn"}]
            self.external_views = [
                {
                    "name": "Churn" if len(workspaces) == 1 else name,
                    "href": f"churn/{dag_id}/report",
                    "destination": "nav",
                    "url_route": f"{dag_id}_report",
                }
                for dag_id, (name, _) in workspaces.items()
            ]
