"""What is noticed as a snapshot's rows go by: impossible values, and a standstill."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import date
from statistics import median

import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.domain.finding import IMPOSSIBLE, Finding
from churn_pipeline.domain.settings import Settings
from churn_pipeline.history.fingerprints import content_sum
from churn_pipeline.history.impossible import are_few, count_impossible
from churn_pipeline.history.leaving import column_in, leaving_of
from churn_pipeline.history.snapshots import Activity, Manifest, Snapshot
from churn_pipeline.sources.column_names import is_age

_TRICKLE = 0.1  # of the usual activity: no more than deleted rows and corrections can make
_REMEMBERED_PACE_DAYS = 100  # after which a trickle is all that there is


class Watch:
    def __init__(self, settings: Settings, manifest: Manifest) -> None:
        self._manifest, self._leaving = manifest, leaving_of(settings.source)
        self._is_timed = self._leaving.runs_on_time and not settings.source.snapshot_date
        # A view may work out ages and tenures from the date, however stale its rows are.
        clocks = {*settings.columns.clocks, *filter(is_age, manifest.kinds)} - {
            self._leaving.column
        }
        label = [] if self._leaving.holds_dates else [manifest.label]
        self._telling = [manifest.id, *label, *(n for n in manifest.kinds if n not in clocks)]
        self._last_active: Counter[date] = Counter()
        self._sum = 0
        self._impossible: Counter[str] = Counter()
        self._present: Counter[str] = Counter()

    def over(self, parts: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for part in parts:
            self._sum += content_sum(part.select(self._telling))
            if self._manifest.label in self._telling:  # whose values may all be of one length
                self._sum += (
                    pc.sum(pc.equal(part[self._manifest.label], self._manifest.positive)).as_py()
                    or 0
                )
            if self._is_timed:
                counts = self._leaving.marks(part).drop_null().value_counts().to_pylist()
                self._last_active.update({day["values"]: day["counts"] for day in counts})
            for name, possible in self._manifest.possible.items():
                self._impossible[name] += count_impossible(part[name], possible)
                self._present[name] += len(part) - part[name].null_count
            yield part

    def conclude(self, before: Snapshot | None, patience: int | None) -> None:
        """Write what was noticed into the manifest. `before` is the last sound snapshot."""
        manifest = self._manifest
        for name, count in self._impossible.items():
            if are_few(count, present := self._present[name]):
                manifest.blanked.append(name)
                detail = f"{count:,} of {present:,} values are impossible, and count as gaps"
                manifest.findings.append(
                    Finding(
                        subject=name,
                        rule=IMPOSSIBLE,
                        detail=detail,
                        critical=False,
                        share=count / present,
                    )
                )
        if manifest.log:  # whose feeds are judged day by day
            return
        content = f"{self._sum % 2**64} {manifest.history and manifest.data_date}"
        content += str(manifest.as_of) * self._is_timed  # whose activity alone decides, below
        manifest.content_hash = hashlib.sha256(content.encode()).hexdigest()[:16]
        manifest.changed_on = manifest.as_of
        if self._is_timed and not self._has_activity(before) and before:
            manifest.content_hash = before.manifest.content_hash  # whatever else has moved
        if before and before.manifest.content_hash == manifest.content_hash:
            manifest.changed_on = min(before.manifest.changed_on or manifest.as_of, manifest.as_of)
        days = (manifest.as_of - manifest.changed_on).days
        if not manifest.history and days > (0 if self._is_timed else patience or days):
            manifest.stands_for = manifest.changed_on

    def _has_activity(self, before: Snapshot | None) -> bool:
        """Whether known customers have been active. Sign-ups go on when that feed has stopped."""
        manifest, then = self._manifest, before.manifest.activity if before else None
        manifest.activity = Activity(
            last_active=self._last_active, paces=then.paces if then else []
        )
        if not (before and then) or column_in(before.manifest.meaning) != [self._leaving.column]:
            return True
        days = max((manifest.as_of - before.manifest.as_of).days, 1)
        moved_on = (Counter(then.last_active) - self._last_active).total()
        is_remembered = (manifest.as_of - before.manifest.data_date).days <= _REMEMBERED_PACE_DAYS
        usual = median(then.paces) if len(then.paces) >= 3 and is_remembered else 0
        # Over a long gap the same customers are active again and again, and count only once.
        if moved_on <= _TRICKLE * usual * min(days, 3):
            return False
        manifest.activity.paces = [*then.paces[-6:], moved_on / days]
        return True
