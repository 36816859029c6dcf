import numpy as np
import pandas as pd

from tests.support.pages import text_of
from tests.support.workspace import bank


def test_the_page_shows_what_is_wrong_with_a_file_and_who_leaves(empty, page):
    rows = bank().astype({"CreditScore": object})
    rows.loc[:39, "CreditScore"] = "Refused"
    rows.loc[:24, "Age"] = None
    rows["Geography"] = rows.Geography.replace("Spain", "<script>alert(1)</script>")
    rows["ClosedOn"] = np.where(rows.Exited == 1, "2026-03-01", None)
    rows = pd.concat([rows, rows[-7:]]).rename(columns={"Balance": "$Balance$ <b>"})
    rows.to_csv(empty.folder / "bank.csv", sep=";", index=False)

    assert "ClosedOn gives the label away" in empty.churn(
        "profile", "bank.csv", "--label", "exited"
    )
    text = text_of(page, empty.folder / "reports/profile.html")
    assert "7 rows repeat another exactly" in text
    assert f"CreditScore number {rows.CreditScore.nunique() - 1} 0" in text
    assert "40 values are not a number" in text
    assert "25 (0.6%)" in text
    assert "<script>alert(1)</script>" in text
    many = rows[rows.NumOfProducts >= 3]
    assert f"NumOfProducts is 3 to 4, {many.Exited.mean():.1%} of {len(many)} rows" in text


def test_shuffled_labels_give_no_segment(empty):
    rows = bank().assign(Exited=bank(seed=2).Exited)
    rows.to_csv(empty.folder / "bank.csv", index=False)
    empty.churn("profile", "bank.csv", "--label", "Exited")
    assert "No segment stands out" in (empty.folder / "reports/profile.html").read_text()


def test_a_workspace_or_a_file_without_a_label_can_be_profiled(live):
    assert "4,000 rows and 14 columns" in live.churn("profile")
    assert "have Exited = 1" in (live.folder / "reports/profile.html").read_text()
    live.churn("profile", "in.parquet")
    assert "Name a label" in (live.folder / "reports/profile.html").read_text()
