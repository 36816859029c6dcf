"""Whether as many customers left as the scores said, and the shift of log-odds that mends it."""

from collections.abc import Sequence
from math import log, sqrt

import numpy as np
from scipy.special import expit, logit

from churn_pipeline.modeling.performance import Performance

FAR = log(1.6)  # as an odds ratio: seasons move a rate by less
_CLEAR = 4  # standard errors


def is_far_off(everyone: Performance) -> bool:
    said, found = (
        min(max(rate, 1e-4), 1 - 1e-4) for rate in (everyone.predicted_rate, everyone.actual_rate)
    )
    independent = everyone.effective_leavers / everyone.leavers if everyone.leavers else 1
    error = sqrt(max(said * (1 - said), found * (1 - found)) / (everyone.customers * independent))
    is_clear = abs(said - found) > _CLEAR * error
    return not everyone.is_biased and is_clear and bool(abs(logit(said) - logit(found)) > FAR)


def shift_for(tenths: Sequence[Performance]) -> float:
    """Return what to add to the log-odds so that the scores would have added up to the leavers."""
    sizes, leavers = np.array([tenth.customers for tenth in tenths]), sum(t.leavers for t in tenths)
    said = logit(np.clip([tenth.predicted_rate for tenth in tenths], 1e-6, 1 - 1e-6))
    shifts = np.linspace(-10, 10, 2001)
    return float(shifts[np.abs(expit(said + shifts[:, None]) @ sizes - leavers).argmin()])
