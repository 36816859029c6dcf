"""The features that a log gives, as values. `features/events.py` works them out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from churn_pipeline.domain.feature_spec import FeatureSpec, Operation
from churn_pipeline.domain.log_settings import EventTable
from churn_pipeline.domain.schema import Kind

ANY_ACTIVITY, SUBSCRIPTIONS = "all activity", "all subscriptions"  # in place of a table's name
QUARTER, YEAR = 90, 365
CAN_LEAVE = "can leave within the horizon"  # a column beside the features, where some cannot
_HALF_LIVES = (10, 40, 160)


@dataclass(frozen=True)
class _Maker:
    """Features that tell one story share an origin, and so give one reason."""

    table: str

    def __call__(
        self,
        subject: str,
        operation: Operation,
        window: int = 0,
        column: str | None = None,
        category: str | None = None,
    ) -> FeatureSpec:
        origin = f"{self.table.removeprefix('all ').rpartition('.')[2]} {subject}"
        unit = "day" if window else None
        return FeatureSpec(
            origin, Kind.NUMBER, operation, window, unit, self.table, column, category
        )


def event_specs(tables: tuple[EventTable, ...], *, has_subscriptions: bool) -> list[FeatureSpec]:
    specs = [*_of_subscriptions()] if has_subscriptions else []
    activity = [] if has_subscriptions else [table for table in tables if not table.is_signal]
    if len(activity) > 1:
        specs += _of_activity(ANY_ACTIVITY)
    for table in tables:
        is_main = activity == [table] or (has_subscriptions and not table.is_signal)
        own = [*(_of_activity if is_main else _in_brief)(table.table)]
        if has_subscriptions:  # then a silence is no lapse
            own = [spec for spec in own if spec.operation != Operation.LAPSES]
        elif table in activity and not is_main:  # one reason tells of all activity together
            own = [replace(s, origin=f"activity {s.origin.rpartition(' ')[2]}") for s in own]
        specs += own
        specs += _of_columns(table)
    return specs


def _of_activity(table: str) -> Iterator[FeatureSpec]:
    spec = _Maker(table)
    yield spec("recency", Operation.RECENCY)
    yield spec("recency", Operation.OVERDUE)
    yield spec("recency", Operation.USUAL_GAP)
    yield spec("recency", Operation.LAST_GAP)
    yield spec("recency", Operation.GAP_BEFORE_LAST)
    yield spec("rhythm", Operation.GAP_SPREAD)
    yield spec("rhythm", Operation.LONGEST_GAP)
    yield spec("rhythm", Operation.LAPSES)
    yield spec("tenure", Operation.TENURE)
    yield spec("frequency", Operation.ACTIVE_DAYS)
    yield spec("frequency", Operation.RATE)
    yield spec("frequency", Operation.ACTIVE_MONTHS, YEAR)
    yield spec("frequency", Operation.COUNT, YEAR)
    yield spec("frequency", Operation.COUNT, QUARTER)
    yield from (spec("frequency", Operation.FADING_DAYS, days) for days in _HALF_LIVES)
    yield spec("trend", Operation.COUNT_BEFORE, QUARTER)
    yield spec("trend", Operation.PACE)
    yield spec("season", Operation.SEASON)


def _in_brief(table: str) -> Iterator[FeatureSpec]:
    spec = _Maker(table)
    yield spec("recency", Operation.RECENCY)
    yield spec("frequency", Operation.COUNT, QUARTER)
    yield spec("frequency", Operation.COUNT, YEAR)
    yield spec("frequency", Operation.ACTIVE_DAYS)
    yield from (spec("frequency", Operation.FADING_DAYS, days) for days in _HALF_LIVES[:2])


def _of_columns(table: EventTable) -> Iterator[FeatureSpec]:
    spec = _Maker(table.table)
    if table.amount:
        money = partial(spec, "spend", column=table.amount)
        yield money(Operation.TOTAL, QUARTER)
        yield money(Operation.TOTAL, YEAR)
        yield money(Operation.TOTAL_BEFORE, QUARTER)
        yield money(Operation.FADING_TOTAL, _HALF_LIVES[1])
        yield money(Operation.MEAN)
        yield money(Operation.LAST_TO_MEAN)
        yield spec("refunds", Operation.REFUNDS, YEAR, table.amount)
        yield spec("refunds", Operation.REFUNDED_SHARE, YEAR, table.amount)
    if table.order:
        yield spec("lines", Operation.LINES)
    for name in table.numbers:
        yield spec(name, Operation.MEAN, column=name)
        yield spec(name, Operation.TOTAL, QUARTER, name)
    for name in table.varieties:
        yield spec(name, Operation.VARIETY, YEAR, name)
    for name, categories in table.categories.items():
        yield from (spec(name, Operation.SHARE, 0, name, category) for category in categories)


def _of_subscriptions() -> Iterator[FeatureSpec]:
    spec = _Maker(SUBSCRIPTIONS)
    yield spec("end", Operation.SINCE_END)
    yield spec("tenure", Operation.TENURE)
    yield spec("tenure", Operation.ACTIVE_DAYS)
    yield spec("term", Operation.RECENCY)
    yield spec("term", Operation.LAST_TERM)
    yield spec("term", Operation.TERM_LEFT)
    yield spec("term", Operation.TO_ANNIVERSARY)
    yield spec("breaks", Operation.LAPSES)
    yield spec("breaks", Operation.LATE_RENEWALS)
