"""The `churn` command's process."""

import gc
import os
import sys
from collections.abc import Callable
from datetime import date


def main(today: Callable[[], date] | None = None) -> None:
    # Imports and fetched rows make millions of objects and hardly any cycles. With the usual
    # threshold, looking for cycles takes a quarter of a small run.
    gc.set_threshold(1_000_000, 5, 5)
    # Threads that wait for Arrow or the database must not queue long behind one that imports.
    sys.setswitchinterval(0.0005)
    # The matrices are small, and its idle threads would spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from churn_pipeline.cli.app import app

    try:
        app(obj=today)
    finally:
        gc.freeze()  # or the interpreter would walk them all once more on its way out


if __name__ == "__main__":
    main()
