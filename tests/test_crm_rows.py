"""What the CRM writes is matched as a person would match it."""

from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from churn_pipeline.store.crm_rows import clear_date
from tests.conftest import on_all, on_postgres
from tests.support.workspace import LISTED, bank, day


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("15/01/2020", date(2020, 1, 15)),
        ("1/15/2020 9:30", date(2020, 1, 15)),
        ("2020/01/02", date(2020, 1, 2)),
        ("20200102", date(2020, 1, 2)),
        ("2 Jan 2020", date(2020, 1, 2)),
        *((text, None) for text in ("01/02/2020", "2028", "46600", "15/01/20", "May 2028", "soon")),
    ],
)
def test_only_a_date_that_all_would_read_alike_is_clear(written, meant):
    assert clear_date(written) == meant


def test_odd_rows_keep_customers_out_and_raise_an_alert_that_names_the_table(live):
    a, b, c, d, e, f = live.at_risk().customer_id[:6]
    live.sql(
        f"insert into churn_suppressions values ('', null, null), (' {a} ', '', null),"
        f" ({b}, 2028, null), ({c}, '1900-01-01', null), ({d}, '15/01/2020', null)",
        f"insert into churn_contacts values ({e}, '15/01/2020'), ({f}, '01/02/2020')",
    )
    assert not {a, b, c, d, e, f} & {*live.at_risk().customer_id}
    live.churn("run")
    assert {a, b, c, d, e, f} & {*live.at_risk().customer_id} == {d, e}
    assert len(live.at_risk()) == LISTED
    assert sorted(live.alerts().subject) == [
        "churn_contacts.contacted_on",
        "churn_suppressions.customer_id",
        "churn_suppressions.until",
    ]
    live.sql("delete from churn_suppressions", "delete from churn_contacts")
    live.churn("run")
    assert live.alerts().resolved_at.notna().all()


def _with_text_ids(workspace):
    rows = bank().assign(CustomerId=lambda rows: "0A" + rows.CustomerId.astype(str))
    rows.loc[1::2, "CustomerId"] = rows.CustomerId[::2].str.lower().to_numpy()
    rows.loc[3000:, "CustomerId"] = [f"0B{n}" for n in range(1000)]
    workspace.load(rows)
    workspace.init("--list-size", "30%")
    workspace.churn("run")


@on_all
def test_an_id_in_another_case_or_padded_means_its_customer_and_no_twin(copy_of):
    workspace = copy_of(_with_text_ids)
    listed = [*workspace.at_risk().customer_id]
    a, b, c = [name for name in listed if "B" in name][:3]
    twin = next(name for name in listed if "A" in name and name.lower() in listed)
    workspace.sql(
        f"insert into churn_suppressions (customer_id) values ('{a.lower()}'), (' {b} '),"
        f" ('{twin}'), ('')",
        f"insert into churn_contacts values ('{c[1:]}', '{day(0)}')",
    )
    assert {*listed} - {*workspace.at_risk().customer_id} == {a, b, c, twin}
    workspace.churn("run")
    again = {*workspace.at_risk().customer_id}
    assert (len(again), {a, b, c, twin, twin.lower()} & again) == (len(listed), {twin.lower()})
    assert "suppressed them" in workspace.churn("explain", a)
    workspace.sql(f"insert into churn_suppressions (customer_id) values ('{a[2:]}')")
    assert "a form that no customer's has" in workspace.churn("run", "--dry-run")


def test_a_dropped_view_is_made_again_and_a_dropped_table_stops_the_run(live):
    live.sql("drop view churn_at_risk")
    live.churn("run")
    assert len(live.at_risk()) == LISTED
    live.sql("drop table churn_suppressions")
    assert "create and fill it again" in live.churn("run", expect=1)


@on_postgres
@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])
def test_the_workspaces_own_day_decides_whatever_the_readers_zone(live, zone):
    live.set("schedule", timezone=zone)
    live.sql(f"update churn_runs set as_of = '{day(-5)}'")
    live.sql("delete from customers")
    live.churn("run", expect=1)
    today, (held, freed) = datetime.now(ZoneInfo(zone)).date(), live.at_risk().customer_id[:2]
    live.sql(
        f"insert into churn_suppressions values ({held}, '{today}'),"
        f" ({freed}, '{today - timedelta(1)}')"
    )
    for reader in ("Pacific/Kiritimati", "Pacific/Pago_Pago"):
        seen = live.sql(f"set timezone = '{reader}'", "select customer_id from churn_at_risk")
        assert {held, freed} & {*seen.customer_id} == {freed}
