"""Timing a whole process."""

import os
import subprocess
import sys
import tempfile
import time


def timed(*command, cwd=None):
    """Its seconds, and its peak memory in GB, which Linux counts as at least this process's."""
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen([*map(str, command)], cwd=cwd, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = status
        output.seek(0)
        assert status == 0, output.read().decode()[-2000:]
    return seconds, usage.ru_maxrss / 1e6


def churn_on(day):
    """The `churn` command, with a clock that says that today is `day`."""
    start = f"from datetime import date; main(lambda: date.fromordinal({day.toordinal()}))"
    return sys.executable, "-P", "-c", f"from churn_pipeline.__main__ import main; {start}"
