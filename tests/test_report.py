import pytest

from tests.support.pages import text_of
from tests.support.workspace import LISTED, bank, history, month


def report_of(workspace, page):
    return text_of(page, workspace.folder / "reports/report.html")


def test_every_run_writes_a_report_that_says_whether_the_list_is_sound(live, page):
    text = report_of(live, page)
    assert "The list is fresh" in text
    assert f"{LISTED} to contact" in text
    assert live.at_risk().reason_1[0] in text
    assert "among held-out customers" in text
    live.load(bank().assign(Age=-5))
    live.churn("run", expect=1)
    text = report_of(live, page)
    assert "The last run was blocked" in text
    assert "Age: must not hold impossible values" in text


@pytest.mark.slow
def test_a_category_named_script_shows_as_text(empty, page):
    dated = empty
    dated.load(history().replace("Spain", "<script>alert(1)</script>"))
    dated.init_dated("--value", "Balance")
    dated.set("list", contact_cost=500, save_rate=0.2)
    dated.churn("run", "--as-of", month(7))
    dated.churn("run", "--as-of", month(10))
    dated.churn("report")
    text = report_of(dated, page)
    assert text.count("<script>alert(1)</script>") >= 2
    for part in ("the best size is", "over the last 1 judged", "Calibration", "Trend", "Female"):
        assert part in text
