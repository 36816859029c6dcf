"""Settings of the whole process, shared by the `churn` command and by Airflow's tasks."""

import gc
import os
import sys


def tune_process() -> None:
    """Call this before the heavy imports."""
    # Imports and fetched rows make millions of objects and hardly any cycles. With the usual
    # threshold, looking for cycles takes a quarter of a small run.
    gc.set_threshold(1_000_000, 5, 5)
    # Threads that wait for Arrow or the database must not queue long behind one that imports.
    sys.setswitchinterval(0.0005)
    # The matrices are small, and its idle threads would spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
