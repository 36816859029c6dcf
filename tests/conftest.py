import os
import shutil
import subprocess
from uuid import uuid4

import joblib
import psycopg
import pymysql
import pytest
from hypothesis import settings

from tests.support.servers import (
    SHARED_DATA,
    mariadb_server,
    postgres_server,
    s3_server,
    unavailable,
    webhook_server,
)
from tests.support.shop import TODAY, init_shop
from tests.support.sources import MATURING, night
from tests.support.workspace import Workspace, bank, history, month

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith(("CHURN_", "AIRFLOW", "AWS_"))]:
    del os.environ[name]  # a shell set up for production must not be reached from here

# Two test processes share two cores, and libraries that spin idle threads would slow both.
for name in ("OMP", "OPENBLAS"):
    os.environ.setdefault(f"{name}_NUM_THREADS", "1")

SQLITE = "sqlite:///bank.db"


@pytest.fixture(scope="session", autouse=True)
def quick_explainer():
    """Like the quick recipe. benchmarks/reasons.py measures the full one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("churn_pipeline.modeling.explainer_fitting.MOST_LESSONS", 3000)
        yield


@pytest.fixture(scope="session", autouse=True)
def quick_cross_validation():
    """Four more networks would treble the time of each small training. Yields the real one."""
    from churn_pipeline.modeling import challenger
    from churn_pipeline.modeling.examples import folds
    from churn_pipeline.modeling.metrics import recall_in_top
    from churn_pipeline.modeling.teacher import additive_model

    def by_regression(sample, task, share):
        examples, recalls = task.encode(sample)[1], []
        for seen, unseen in folds(examples.classes, examples.groups, 4, task.seed):
            judged = examples.take(unseen)
            scores = additive_model(examples.take(seen))(judged.matrix)
            recalls.append(recall_in_top(judged.classes == 1, scores, share, judged.weights))
        return float(sum(recalls) / len(recalls))

    real = challenger.cross_validate
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(challenger, "cross_validate", by_regression)
        yield real


@pytest.fixture(scope="session", autouse=True)
def each_network_fitted_once():
    """Many tests train on the same rows. The default recipe is always trained afresh."""
    from churn_pipeline.modeling import training

    def remembered(*given):
        if (key := joblib.hash(given)) not in fitted_networks:
            fitted_networks[key] = real(*given)
        return fitted_networks[key]

    real, fitted_networks = training.fit_to_labels, {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "fit_to_labels", remembered)
        yield


@pytest.fixture(scope="session")
def new_postgres():
    """Makes an empty database, or a copy of the one at a URL."""
    with postgres_server() as server:

        def create(template="template1"):
            name = f"test_{uuid4().hex}"
            with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
                connection.execute(f"create database {name} template {template.split('/')[-1]}")
            return f"{server}/{name}"

        yield create


@pytest.fixture(scope="session")
def new_mariadb():
    with mariadb_server() as server:

        def create(template=None):
            name, port = f"test_{uuid4().hex}", int(server.rpartition(":")[2])
            with pymysql.connect(host="127.0.0.1", port=port, user="root") as connection:
                connection.query(f"create database {name}")
            if template:
                login = ["--no-defaults", "-h127.0.0.1", f"-P{port}", "-uroot"]
                dump = subprocess.check_output(["mariadb-dump", *login, template.split("/")[-1]])
                subprocess.run(["mariadb", *login, name], input=dump, check=True)
            return f"{server}/{name}"

        yield create


@pytest.fixture(scope="session")
def s3_environment():
    with s3_server() as environment:
        yield environment


@pytest.fixture
def bucket(s3_environment, monkeypatch):
    """The URL of an empty place in object storage, for this process and its children."""
    for name, value in s3_environment.items():
        monkeypatch.setenv(name, value)
    return f"s3://churn/{uuid4().hex}"


@pytest.fixture
def shared_data():
    if not SHARED_DATA.exists():
        unavailable("the public tables are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture
def webhook():
    with webhook_server() as server:
        yield server


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        unavailable("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1500, "height": 860}, locale="en-GB")
        page.set_default_timeout(60_000)
        yield page


@pytest.fixture
def dialect(request):
    """SQLite, unless the test is marked with one of the marks below."""
    return getattr(request, "param", "sqlite")


on_both = pytest.mark.parametrize("dialect", ["sqlite", "postgres"], indirect=True)
on_all = pytest.mark.parametrize("dialect", ["sqlite", "postgres", "mariadb"], indirect=True)
on_postgres = pytest.mark.parametrize("dialect", ["postgres"], indirect=True)


@pytest.fixture
def create(dialect, request):
    return (lambda *_: SQLITE) if dialect == "sqlite" else request.getfixturevalue(f"new_{dialect}")


@pytest.fixture
def empty(create, tmp_path):
    return Workspace(tmp_path / "workspace", create())


@pytest.fixture(scope="session")
def templates():
    return {}


@pytest.fixture
def copy_of(dialect, templates, tmp_path, tmp_path_factory, create):
    """Gives a private copy of the workspace that a function builds, which it does only once."""

    def copy(build):
        if (dialect, build) not in templates:
            template = Workspace(tmp_path_factory.mktemp(dialect), create())
            build(template)
            templates[dialect, build] = template
        template = templates[dialect, build]
        shutil.copytree(template.folder, tmp_path / "workspace")
        workspace = Workspace(tmp_path / "workspace", create(template.url))
        workspace.set("source", url=workspace.url)
        if dialect != "sqlite":
            workspace.churn("claim", "--yes")
        return workspace

    return copy


def _plain(workspace):
    workspace.load(bank())
    workspace.init()
    workspace.churn("run")


def _dated(workspace):
    workspace.load(history())
    workspace.init_dated()
    workspace.set("training", every_days=1000)
    workspace.churn("run", "--as-of", month(7))


def _matured(workspace):
    for number in range(6, 11):
        night(workspace, number)
        if number == 6:
            MATURING.init(workspace)
            workspace.set("training", every_days=1000, history_leavers=100, drift_threshold=9)
        workspace.churn("run")
        if workspace.models().status.iloc[-1] != "champion":
            workspace.churn("promote", "v2", "--force")


def _shop(workspace):
    init_shop(workspace, "--control", "10%")
    workspace.churn("run")


@pytest.fixture
def shop(copy_of):
    """A workspace on a log of orders that has published once."""
    workspace = copy_of(_shop)
    workspace.today = TODAY
    return workspace


@pytest.fixture
def matured(copy_of):
    """A plain table in month 10 of `MATURING`, whose champion v2 has learned from history."""
    workspace = copy_of(_matured)
    workspace.today = month(10)
    return workspace


@pytest.fixture
def live(copy_of):
    """A workspace on `bank()` that has a champion and has published once."""
    return copy_of(_plain)


@pytest.fixture
def dated(copy_of):
    """The same on `history()`, as of its month 7."""
    return copy_of(_dated)
