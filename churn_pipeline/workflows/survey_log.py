"""What `init` makes of a log: its tables, how late it runs, and what silence means there."""

import logging
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

import numpy as np

from churn_pipeline.connections.databases import Database
from churn_pipeline.connections.urls import parse_url, without_secrets
from churn_pipeline.domain.errors import UsageError, suggest
from churn_pipeline.domain.event_features import QUARTER
from churn_pipeline.domain.log_settings import EXPECTED_SPEND, GRACE_DAYS
from churn_pipeline.domain.schema import WHOLE_IDS, Kind
from churn_pipeline.domain.settings import Settings
from churn_pipeline.features.labels import Labels
from churn_pipeline.features.point_in_time import equally
from churn_pipeline.history.log.events import EventHistory
from churn_pipeline.history.log.faults import UNSEEN_DAYS
from churn_pipeline.history.log.history import LogHistory
from churn_pipeline.history.log.volumes import complete_until, shortages
from churn_pipeline.history.protocol import History
from churn_pipeline.sources.column_names import seems_fixed
from churn_pipeline.sources.table import SourceTable
from churn_pipeline.workflows.survey import InitOptions, Survey, survey_sample
from churn_pipeline.workflows.survey_events import EventSurvey

log = logging.getLogger(__name__)

SILENCES = (30, 60, 90, 180)
_LONG_SILENCES = (270, 400)  # for what is bought once a year
_FOLLOWED_DAYS = 365
_SAMPLED_DAYS = 1_000_000
_FEWEST_SILENCES = 30


def survey_log(
    database: Database, options: InitOptions, settled: dict[str, Any], today: date
) -> Survey:
    given = options.log
    tables = {
        name: EventSurvey(SourceTable(database, name, None), name, options, settled)
        for name in (*given.events, *given.signals)
    }
    for amount in given.amounts:
        if not any(table.first_of([amount]) for table in tables.values()):
            columns = [n for name in tables for n in SourceTable(database, name, None).columns]
            raise UsageError(f'No table of events has "{amount}". {suggest(amount, columns)}')
    of_events = {
        written
        for written in options.ignore
        for name, table in tables.items()
        if table.first_of([written.removeprefix(f"{name}.")])
    }
    survey = _survey_table(database, options, of_events, settled, today)
    events = [t.written(today, is_signal=name in given.signals) for name, t in tables.items()]
    for table, written in zip(tables.values(), events, strict=True):
        survey.spellings |= table.spellings(written)

    id_types = {table.id_type for table in tables.values()}
    id_types |= {survey.source["id_type"]} if "id_type" in survey.source else set()
    is_whole = id_types <= {*WHOLE_IDS}
    survey.source |= {
        "id": survey.source.get("id") or next(iter(tables.values())).id,
        "id_type": id_types.pop() if len(id_types) == 1 else "bigint" if is_whole else "text",
        "events": events,
    }
    if given.started_on:
        earlier = settled.get("source", {}).get("grace_days", GRACE_DAYS)
        survey.source["grace_days"] = earlier if given.grace_days is None else given.grace_days
    else:
        survey.source["inactive_days"] = options.inactive_days or SILENCES[2]
    if survey.value is None and any(table.amount for table in tables.values()):
        survey.value = EXPECTED_SPEND
    return survey


def settle_log(survey: Survey, history: History, earlier: dict[str, Any]) -> None:
    """Set the lag, the date to describe and any missing `inactive_days`, from a first reading."""
    assert isinstance(history, LogHistory)
    today, ends = survey.newest, []
    for name, feed in history.feeds.items():
        if name in survey.options.log.signals:
            continue
        if not feed.days:
            raise UsageError(f"{name} has no row with a customer before today. Check its times.")
        if name not in history.running():
            log.warning(
                "%s has ended before the others. The first run will ask for `churn accept`.", name
            )
            continue
        end = complete_until(feed, today)
        # A day on which it is usually closed, or a quiet one, is no lag.
        is_late = any(s.goes_on and s.is_clear for s in shortages(feed, today, end))
        ends.append(end if is_late or (today - end).days > UNSEEN_DAYS else today)
    starts = {name: min(history.feeds[name].days) for name in sorted(history.running())}
    for name in (n for n, start in starts.items() if (start - min(starts.values())).days > QUARTER):
        log.warning(
            "%s begins on %s, long after another table. If its older rows were deleted, customers "
            "will seem to have left who did not: give it as --signals instead.",
            *(name, starts[name]),
        )
    lag = (today - min(ends)).days
    survey.source["lag_days"] = earlier.get("lag_days", 0)
    if lag > UNSEEN_DAYS and lag > survey.source["lag_days"]:
        survey.newest = min(ends)
        log.warning(
            "The log is complete only up to %s, so a run for today would be blocked. For a list of "
            "that time, use `churn run --as-of %s`.",
            *(survey.newest - timedelta(1), survey.newest),
        )
    elif lag > survey.source["lag_days"]:
        survey.source["lag_days"] = lag + 1
        log.info("Lag: the log is %d days behind, so runs allow for %d", lag, lag + 1)
    if isinstance(history, EventHistory) and not survey.options.inactive_days:
        survey.source["inactive_days"] = _propose_inactive_days(history, min(ends))


def review_log(survey: Survey, history: History, settings: Settings) -> None:
    """Say what the log can teach, or stop if it is too short to teach anything."""
    labels = Labels(settings, history, equally)
    if not history.matured():
        needed = history.horizon.after(
            history.horizon.next_period(history.dates()[0] - timedelta(1))
        )
        raise UsageError(
            f"The log is too short: it must show who left within {history.horizon.text} of some "
            f"date, which it will from {needed + history.settling}. Load older rows, or give a "
            "shorter --inactive-days or --horizon."
        )
    assert isinstance(history, LogHistory)
    if history.has_purged_table:
        log.warning(
            "The table lacks many past customers, which would tell a model who has left. So even "
            "its fixed columns are learned from only on the dates for which runs have stored them."
        )
    if why := labels.why_waiting():
        log.warning("No model can be trained yet: %s.", why)
    if check := history.snapshot.manifest.spend_check:
        log.info("Value: what each is expected to spend. As a test, %s", check)
    if changing := [name for name in settings.columns.features if name not in survey.fixed]:
        log.info(
            "Note: the table shows only the present, so %s will be learned from once runs have "
            "stored it for a whole horizon",
            ", ".join(changing),
        )
        kinds = settings.columns.features
        if likely := [
            name for name in changing if seems_fixed(name, is_date=kinds[name] == Kind.DATE)
        ]:
            log.info("Note: if %s can never change, say so with --fixed", " or ".join(likely))


def _survey_table(
    database: Database,
    options: InitOptions,
    of_events: set[str],
    settled: dict[str, Any],
    today: date,
) -> Survey:
    if not (options.table or options.query):
        if unknown := [name for name in options.ignore if name not in of_events]:
            raise UsageError(f'No table has a column "{unknown[0]}" to ignore. Check its spelling.')
        source = {"url": without_secrets(parse_url(options.url)), "horizon": options.horizon}
        return Survey(
            options=options,
            source={key: setting for key, setting in source.items() if setting},
            value=None,
            kinds={},
            left_out={},
            clocks=[],
            spellings={},
            newest=today,
            earlier={},
        )
    (table := SourceTable(database, options.table, options.query)).require_table()
    present = {name.lower() for name in table.columns}
    ignored = tuple(n for n in options.ignore if n.lower() in present or n not in of_events)
    survey = survey_sample(table, replace(options, ignore=ignored), settled, today)
    survey.fixed = [*map(table.find_column, options.log.fixed), *survey.earlier.get("fixed", ())]
    if survey.source.get("left_on") in survey.fixed:
        raise UsageError("A subscription's end is set or moved later, so it cannot be --fixed.")
    return survey


def _propose_inactive_days(history: EventHistory, end: date) -> int:
    """Return the shortest silence after which most customers do not come back."""
    rows = history.silences(_SAMPLED_DAYS)
    days = rows["day"].to_numpy()
    waited = (np.datetime64(end) - days).astype(int)
    gaps = (rows["next"].to_numpy() - days) / np.timedelta64(1, "D")  # NaN if there is no next
    followed = min(_FOLLOWED_DAYS, waited.max(initial=0) // 3)
    shares: dict[int, float] = {}
    for silence in (*SILENCES, *_LONG_SILENCES):
        is_judged = ~(gaps <= silence) & (waited >= silence + followed)
        is_needed = silence in SILENCES or min(shares.values(), default=0) >= 0.5
        if is_needed and is_judged.sum() >= _FEWEST_SILENCES:
            shares[silence] = float(np.mean(gaps[is_judged] <= silence + followed))
    if not shares:
        raise UsageError(
            "The log is too short to show after how long a silence customers stay away. Load older "
            "rows, or give --inactive-days."
        )
    learnable = [silence for silence in shares if 2 * silence < waited.max()] or [min(shares)]
    proposed = next((silence for silence in learnable if shares[silence] < 0.5), learnable[-1])
    log.info(
        "Silence: customers come back within %d more days in %s",
        followed,
        ", ".join(
            f"{share:.0%} of cases after {silence} days" for silence, share in shares.items()
        ),
    )
    log.info("Proposed: %d days without activity are churn. --inactive-days sets another", proposed)
    return proposed
