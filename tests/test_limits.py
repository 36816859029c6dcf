"""The stated limits, from both sides, in a process with a cap on its memory and its time."""

import resource

import numpy as np
import pandas as pd
import pytest

from tests.support.workspace import CHURN, LISTED, bank

pytestmark = pytest.mark.slow

WHERE = ("--db", "sqlite:///bank.db", "--table", "customers")


def capped(workspace, *command):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (4 * 2**30, 4 * 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (90, 90))

    done = workspace.process(CHURN, *command, preexec_fn=cap)
    return done.returncode, done.stderr


def test_a_thousand_columns_are_read_and_one_more_is_refused(empty):
    numbers = np.random.default_rng(0).integers(0, 9, (500, 998))
    rows = pd.DataFrame(numbers).add_prefix("c").assign(id=range(500), gone=[0, 1] * 250)
    rows.to_csv(empty.folder / "wide.csv", index=False)
    assert capped(empty, "load", "wide.csv", *WHERE) == (0, "")
    assert capped(empty, "init", *WHERE, "--id", "id", "--label", "gone") == (0, "")
    rows.assign(more=1).to_csv(empty.folder / "wide.csv", index=False)
    status, said = capped(empty, "load", "wide.csv", *WHERE, "--replace")
    assert (status, "the limit is 1,000" in said) == (2, True)


@pytest.mark.parametrize(("size", "status"), [(131_072, 0), (131_073, 2), (50_000_000, 2)])
def test_a_cell_has_a_limit_wherever_it_is(empty, size, status):
    (empty.folder / "long.csv").write_text("id,note\n" + "1,a\n" * 500 + "2," + "x" * size + "\n")
    found, said = capped(empty, "load", "long.csv", *WHERE)
    assert (found, "131,072 characters" in said) == (status, bool(status))


def test_a_column_that_comes_to_have_endless_categories_is_blocked_or_scored_in_bounds(live):
    live.load(bank().assign(Geography=[f"place {n}" for n in range(4000)]))
    status, said = capped(live, "run")
    assert (status, "must mostly keep to its known categories" in said) == (1, True)
    live.load(
        bank().assign(Geography=lambda r: r.Geography.mask(r.index % 4 == 0, r.index.map(str)))
    )
    assert capped(live, "run") == (0, "")
    assert len(live.at_risk()) == LISTED
