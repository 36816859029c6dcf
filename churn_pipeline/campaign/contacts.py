"""Allowing for contacts. A customer who was saved must not count as one who was safe."""

from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from churn_pipeline.campaign.control import stand_in_weights
from churn_pipeline.domain.horizon import Horizon
from churn_pipeline.store.outreach import Outreach


@dataclass(frozen=True)
class Contacts:
    outreach: Outreach
    today: date

    def were_made(self, day: date | None, horizon: Horizon) -> bool:
        start, end = self._period(day, horizon)
        return any(start <= contacted_on < end for contacted_on in self._days)

    def weights(
        self, day: date | None, horizon: Horizon, ids: pa.ChunkedArray
    ) -> tuple[NDArray[np.float32], bool]:
        """Return weights that undo the contacts around a date, and whether they fail to.

        Without a date they are for the whole past. Lists count as they were assigned, since those
        whom agents reach are not a random part of a list.
        """
        if not self.were_made(day, horizon):
            return np.ones(len(ids), np.float32), False
        start, end = self._period(day, horizon)
        lists = [run for run in self.outreach.lists() if start <= run.as_of < end]
        if day and any(run.is_expired for run in lists):
            return np.zeros(len(ids), np.float32), True  # who was listed then is no longer known
        controlled, earlier = (
            self.outreach.listed_on([r.run_number for r in lists if bool(r.control_share) == has])
            for has in (True, False)
        )

        def among(rows: pa.Table, is_control: bool) -> NDArray[np.bool_]:
            arm = rows[0].filter(pc.equal(rows["is_control"], is_control))
            return np.asarray(pc.is_in(ids, arm))

        # Whoever was listed before the control group began may have been saved, in either arm.
        is_listed = among(controlled, False) | among(earlier, False)
        is_control = among(controlled, True) & ~is_listed
        return stand_in_weights(is_listed, is_control), bool(len(earlier)) or not is_control.any()

    def _period(self, day: date | None, horizon: Horizon) -> tuple[date, date]:
        # A contact is taken to keep working for one horizon.
        return (
            (day - timedelta(horizon.days), horizon.after(day)) if day else (date.min, self.today)
        )

    @cached_property
    def _days(self) -> list[date]:
        return self.outreach.contact_days()
