"""The manual's commands, settings and links."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
from typer.main import get_command

from churn_pipeline.cli.app import app
from churn_pipeline.domain.alerts import AlertKind
from churn_pipeline.domain.recipes import BUILT_IN, Recipe
from churn_pipeline.domain.settings import Section, Settings
from tests.conftest import on_postgres
from tests.support.shop import TODAY, orders
from tests.support.workspace import QUICK_RECIPE, bank
from tests.test_subscriptions import terms

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    return _commands_in("".join(blocks(page, "sh")))


def commands_under(page, heading):
    section = (ROOT / page).read_text().partition(f"### {heading}\n")[2].partition("\n#")[0]
    return _commands_in(section)


def _commands_in(text):
    lines = text.replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("churn ")]


@pytest.fixture
def reader(empty, monkeypatch):
    """Someone in an empty folder with the file that the pages name, and little patience."""
    monkeypatch.setitem(BUILT_IN, "default", Recipe.written(QUICK_RECIPE))
    bank(2500).to_csv(empty.folder / "customers.csv", index=False)
    return empty


@pytest.mark.slow
def test_the_readme_and_the_pages_on_the_list_and_the_lab_can_be_followed(reader):
    for command in commands("README.md"):
        reader.churn(*command)
    for block in blocks("docs/retention.md", "toml"):
        for section, values in tomllib.loads(block).items():
            reader.set(section, **values)
    reader.churn("run")
    (query,) = blocks("docs/crm-tables.md", "sql")
    customer = reader.sql(query).customer_id[0]
    listed = re.findall(
        r"^\| `churn (.*?)`", (ROOT / "docs/retention.md").read_text(), re.MULTILINE
    )
    assert len(listed) == 6
    for command in listed:
        words = re.sub(r"[][]", "", command).replace("ID", str(customer)).split()
        reader.churn(*words, *["--yes"] * (words[0] == "forget"))  # which a person would be asked
    for command in commands("docs/lab.md"):
        reader.churn(*command, *["--folds", 2] * (command[0] == "compare"))
    assert {"profile.html", "compare.html"} < {f.name for f in reader.folder.glob("reports/*")}


@on_postgres
def test_the_page_on_ones_own_data_can_be_followed(reader):
    reader.sql("create schema crm")
    reader.churn("load", "customers.csv", "--db", reader.url, "--table", "crm.customers")
    reader.churn("load", "customers.csv", "--db", "sqlite:///bank.db", "--table", "customers")
    for command in commands("docs/data.md"):
        (reader.folder / "churn.toml").unlink(missing_ok=True)
        own = [reader.url if word.startswith("postgresql://") else word for word in command]
        assert "Wrote" in reader.churn(*own)


@pytest.mark.slow
def test_the_page_on_events_can_be_followed(reader):
    reader.today = TODAY
    for reader.url, table, rows in (
        ("sqlite:///shop.db", "orders", orders(customers=500)),
        (
            "sqlite:///service.db",
            "subscriptions",
            terms().rename(columns={"customer": "customer_id"}),
        ),
    ):
        reader.load(rows, table)
    *of_a_shop, of_a_service = commands("docs/events.md")
    assert "Published" in [reader.churn(*command) for command in of_a_shop][-1]
    (reader.folder / "churn.toml").unlink()
    assert "Wrote" in reader.churn(*of_a_service)


@pytest.mark.slow
def test_the_page_on_history_can_be_followed(reader, shared_data):
    shutil.copy(shared_data / "ola_driver_monthly.csv", reader.folder)
    *first, backtest = commands("docs/history.md")
    for command in first:
        reader.churn(*command)
    reader.set("training", every_days=1000, drift_threshold=9)
    assert "2020-09-01 recall" in reader.churn(*backtest)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_command_parses_and_every_link_leads_somewhere(page):
    """The studies' commands take minutes each, so they go no further than this."""
    for name, *arguments in commands(page):
        get_command(app).commands[name].make_context(name, arguments)
    for target, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text().lower(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings}


def test_every_alert_and_every_setting_has_its_entry():
    runbook, manual = ((ROOT / f"docs/{name}.md").read_text() for name in ("runbook", "settings"))
    assert [kind for kind in AlertKind if f"| `{kind}` |" not in runbook] == []
    sections = [field.annotation for field in Settings.model_fields.values()]
    names = [
        name
        for section in sections
        if isinstance(section, type) and issubclass(section, Section)
        for name in section.model_fields
    ]
    assert [name for name in names if not re.search(rf"[`.]{name}`", manual)] == []
