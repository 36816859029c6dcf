"""Killing `churn run` at a chosen point of a chosen phase, while a reader watches the views."""

import importlib
import multiprocessing
import os
import signal
import threading
import time
from contextlib import contextmanager

import sqlalchemy as sa

from churn_pipeline.workflows.cycle import run_workspace

# The steps, or else the functions, that each phase begins and ends with.
PHASES = {
    "migration": ("workflows.wiring.Tables", "workflows.wiring.Tables"),
    "extraction": ("extract", "extract"),
    "training": ("train", "train"),
    "promotion": ("evaluate", "promote"),
    "publishing": ("validate", "workflows.cycle.finish"),
}
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [__name__, "churn_pipeline.checks.expectations", "churn_pipeline.modeling.training"]
)


def _around(name, before=lambda: None, after=lambda: None):
    is_step = "." not in name
    path = "workflows.cycle.perform" if is_step else name
    module, _, function = f"churn_pipeline.{path}".rpartition(".")
    original = getattr(importlib.import_module(module), function)

    def wrapped(*arguments, **options):
        if is_step and arguments[0].name != name:
            return original(*arguments, **options)
        before()
        result = original(*arguments, **options)
        after()
        return result

    setattr(importlib.import_module(module), function, wrapped)


def _child(folder, phase, delay, seconds):
    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    def begin():
        seconds.value = time.monotonic()
        if delay is not None:
            threading.Timer(delay, die).start()

    def end():
        seconds.value = time.monotonic() - seconds.value
        if delay is not None:
            die()

    importlib.import_module("churn_pipeline.modeling.explainer_fitting").MOST_LESSONS = 2000
    if phase:
        _around(PHASES[phase][0], before=begin)
        _around(PHASES[phase][1], after=end)
    run_workspace(folder, retrain=phase in {"training", "promotion"})


def run_apart(workspace, phase=None, delay=None):
    """Its exit status, and how long the phase took. Killed `delay` seconds in, or at the end."""
    seconds = _processes.Value("d", 0, lock=False)
    process = _processes.Process(target=_child, args=(workspace.folder, phase, delay, seconds))
    process.start()
    process.join(300)
    time.sleep(0.1)  # a server frees a lock a moment after its session closes
    return process.exitcode, seconds.value


@contextmanager
def watching(workspace):
    """Yields the set of all that a reader sees: the two views' sizes, and whether of one run."""
    probe = """select (select count(*) from churn_at_risk), (select count(*) from churn_scores),
        (select min(run_id) from churn_at_risk), (select max(run_id) from churn_scores)"""
    seen, stop = set(), threading.Event()

    def poll():
        with workspace.connect() as connection:
            while not stop.wait(0.03):
                try:
                    listed, scored, first, last = connection.exec_driver_sql(probe).one()
                    seen.add((listed, scored, first == last))
                except sa.exc.DBAPIError as error:
                    seen.add(str(error.orig))
                connection.rollback()

    reader = threading.Thread(target=poll)
    reader.start()
    try:
        yield seen
    finally:
        stop.set()
        reader.join()
