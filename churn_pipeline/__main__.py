"""The `churn` command's process."""

import gc
from collections.abc import Callable
from datetime import date

from churn_pipeline.process import tune_process


def main(today: Callable[[], date] | None = None) -> None:
    tune_process()
    from churn_pipeline.cli.app import app

    try:
        app(obj=today)
    finally:
        gc.freeze()  # or the interpreter would walk them all once more on its way out


if __name__ == "__main__":
    main()
