"""What `churn init` is told about a log."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.log_settings import Negatives

if TYPE_CHECKING:
    from churn_pipeline.workflows.survey import InitOptions


@dataclass(frozen=True, kw_only=True)
class LogOptions:
    events: tuple[str, ...] = ()
    signals: tuple[str, ...] = ()
    # Each table uses the first of these that it has.
    times: tuple[str, ...] = ()
    amounts: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    negatives: Negatives | None = None
    fixed: tuple[str, ...] = ()
    started_on: str | None = None
    grace_days: int | None = None

    @property
    def is_given(self) -> bool:
        return bool(self.events or self.signals or self.started_on)

    def check(self, options: "InitOptions") -> None:
        tables, has_table = (*self.events, *self.signals), bool(options.table or options.query)
        marks = (options.label, options.last_active, options.leavers_deleted, options.left_table)
        faults = {
            "--time, --amount, --event-id and --negatives need --events.": not tables
            and (self.times or self.amounts or self.ids or self.negatives),
            "--grace-days needs --started-on.": self.grace_days is not None and not self.started_on,
            "--fixed names a column of the --table beside --events or --started-on.": self.fixed
            and not (has_table and self.is_given),
            "Give --time, the column that says when each event happened.": tables
            and not self.times,
            "A table is named twice in --events and --signals.": len({*tables}) < len(tables),
            "Signals keep nobody current. Add --events, or subscriptions with --started-on.": (
                self.signals and not (self.events or self.started_on)
            ),
            "Give either --table or --query.": options.table and options.query,
            "A log tells by itself who has left, so leave out --label, --last-active, "
            "--leavers-deleted, --left-table and --snapshot-date.": self.is_given
            and any((*marks, options.snapshot_date, options.positive)),
            "Subscriptions need --table, --started-on and --left-on.": self.is_given
            and (self.started_on or options.left_on)
            and not (self.started_on and options.left_on and has_table),
            "Subscriptions end by --left-on and --grace-days, so leave --inactive-days out.": (
                self.started_on and options.inactive_days
            ),
            "--value names a column of --table. Without one, --amount gives the value.": (
                options.value and not has_table and self.is_given
            ),
        }
        for message, applies in faults.items():
            if applies:
                raise UsageError(message)
