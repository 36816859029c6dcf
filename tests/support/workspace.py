"""A workspace and its database, driven as a user would."""

import contextlib
import json
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from functools import cache
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import tomlkit
from dateutil.relativedelta import relativedelta
from typer.testing import CliRunner

from churn_pipeline.cli.app import app
from churn_pipeline.connections.databases import Database
from churn_pipeline.simulation.bank import simulate_bank
from churn_pipeline.simulation.history import Bank, Events, simulate_history
from churn_pipeline.workflows.wiring import open_workspace

CHURN = str(Path(sys.executable).with_name("churn"))
# Most tests are about the pipeline, and need a model that is sound but quick to train.
QUICK_RECIPE = {
    "base": "tabm",
    "members": 1,
    "layers": [32],
    "dropout": 0,
    "epochs": 8,
    "learning_rate": 0.01,
    "batch_size": 64,
}


def bank(customers=4000, seed=1):
    return simulate_bank(customers, seed).to_pandas()


def in_place_of(known, pool):
    """The same ids with the same labels, and other values: rows of `pool` with that label."""
    rows = pd.concat(
        pool[pool.Exited == label].head(len(ids)).set_axis(ids.index).assign(CustomerId=ids)
        for label, ids in known.groupby("Exited").CustomerId
    )
    return rows.sort_index()


def changed_bank(seed):
    return in_place_of(bank(), bank(6000, seed))


SCORED = int((bank().Exited == 0).sum())
LISTED = round(SCORED / 5)


START = date(2024, 1, 1)


def month(number):
    return START + relativedelta(months=number)


@cache
def _history(customers, months, seed, events):
    return simulate_history(Bank(customers, START, seed, events), months).to_pandas()


def history(customers=3000, months=12, seed=1, **events):
    return _history(customers, months, seed, Events(**events)).copy()


def day(ahead):
    return datetime.now(UTC).date() + timedelta(days=ahead)


class Workspace:
    def __init__(self, folder, url):
        folder.mkdir(exist_ok=True)
        self.folder, self.url = folder, url
        self.today = None  # what its clock says, if not the real date

    def churn(self, *arguments, expect=0, env=None, on=None):
        """Runs the command in this process, and returns all that it printed on one line.

        With `on`, its clock says that today is that date.
        """
        on = on or self.today
        with contextlib.chdir(self.folder):
            result = CliRunner().invoke(
                app,
                [*map(str, arguments)],
                env=env,
                obj=on and (lambda: on),
                catch_exceptions=False,
            )
        assert result.exit_code in (expect if isinstance(expect, set) else {expect}), result.output
        return " ".join(result.output.split())

    def process(self, *command, **options):
        return subprocess.run(
            [*map(str, command)], cwd=self.folder, capture_output=True, text=True, **options
        )

    def load(self, frame, table="customers"):
        pq.write_table(
            pa.Table.from_pandas(frame, preserve_index=False), self.folder / "in.parquet"
        )
        self.churn("load", "in.parquet", "--db", self.url, "--table", table, "--replace")

    def append(self, rows, table):
        with self.connect() as connection:
            if connection.dialect.name == "sqlite":
                connection.exec_driver_sql("BEGIN")  # or each row would be a transaction
            rows.to_pandas().to_sql(table, connection, if_exists="append", index=False)
            connection.commit()

    def init(self, *more, id="CustomerId", label="Exited", expect=0, quick=True):
        source = () if {"--query", "--table"} & set(more) else ("--table", "customers")
        labelled = ("--label", label) if label else ()
        said = self.churn(
            "init", "--db", self.url, *source, "--id", id, *labelled, *more, expect=expect
        )
        if expect == 0 and quick:
            self.set("recipes", quick=QUICK_RECIPE)
            self.set("training", recipe="quick")
        return said

    def init_dated(self, *more, **options):
        dated = ("--snapshot-date", "Month", "--left-on", "LeftOn", "--horizon", "3m")
        return self.init(*dated, *more, label=None, **options)

    def set(self, section, **values):
        file = self.folder / "churn.toml"
        document = tomlkit.parse(file.read_text()).unwrap()
        document.setdefault(section, {}).update(values)
        file.write_text(tomlkit.dumps(document))

    def open(self, today=None):
        return open_workspace(self.folder, today=today or (self.today and (lambda: self.today)))

    def card(self, version):
        return json.loads((self.folder / "models" / version / "card.json").read_text())

    @contextlib.contextmanager
    def connect(self):
        database = Database(self.url, self.folder, create=True)
        try:
            with database.engine.connect() as connection:
                yield connection
        finally:
            database.engine.dispose()

    def sql(self, *statements):
        """Runs and commits the statements, and returns the last one's rows."""
        with self.connect() as connection:
            if connection.dialect.name == "mysql":
                connection.exec_driver_sql("SET sql_mode = 'ANSI_QUOTES'")
            for statement in statements:
                result = connection.exec_driver_sql(statement)
            rows = (
                pd.DataFrame(result.all(), columns=[*result.keys()])
                if result.returns_rows
                else None
            )
            connection.commit()
        return rows

    def scores(self):
        return self.sql("select * from churn_scores order by customer_id")

    def at_risk(self):
        return self.sql("select * from churn_at_risk order by churn_at_risk.rank")

    def alerts(self):
        return self.sql("select * from churn_alerts order by alert_number")

    def models(self):
        return self.sql("select * from churn_models order by trained_at")

    def statuses(self):
        return self.sql("select status from churn_runs order by run_number").status.tolist()
