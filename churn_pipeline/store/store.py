"""All the pipeline's tables, each behind the class that knows its rules."""

from churn_pipeline.connections.folders import Place
from churn_pipeline.store.alert_log import AlertLog
from churn_pipeline.store.database import Tables
from churn_pipeline.store.decisions import Decisions
from churn_pipeline.store.departures import Departures
from churn_pipeline.store.forgotten import Forgotten
from churn_pipeline.store.outreach import Outreach
from churn_pipeline.store.publishing import Publisher
from churn_pipeline.store.registry import Registry
from churn_pipeline.store.requests import TrainingRequests
from churn_pipeline.store.runs import Runs


class Store:
    def __init__(self, tables: Tables, key_folder: Place) -> None:
        self.tables = tables
        self.runs = Runs(tables)
        self.decisions = Decisions(tables)
        self.registry = Registry(tables)
        self.requests = TrainingRequests(tables)
        self.alerts = AlertLog(tables)
        self.publisher = Publisher(tables)
        self.outreach = Outreach(tables)
        self.departures = Departures(tables)
        self.forgotten = Forgotten(tables, key_folder)

    def erase_forgotten(self, run: int | None = None) -> None:
        """Delete every forgotten customer who is in the tables again, or among one run's rows."""
        for ids in self.publisher.stored_ids(run) if self.forgotten.count() else ():
            for customer in ids.filter(self.forgotten.among(ids)).unique().to_pylist():
                self.publisher.erase(customer)
