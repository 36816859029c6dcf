"""Starting TensorFlow quietly, and choosing its device."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

from churn_pipeline.domain.errors import ChurnError
from churn_pipeline.modeling.gpu import GPU_REMEDY, why_no_gpu


@contextmanager
def silenced() -> Iterator[None]:
    """TensorFlow's C++ side writes straight to the process's standard error."""
    sys.stderr.flush()
    saved = os.dup(2)
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
        os.dup2(nowhere.fileno(), 2)
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)


@cache
def start_tensorflow() -> Any:
    """Call this before importing Keras."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # Keras would write its settings to the home folder, and take its precision from there.
    cache_folder = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
    os.environ.setdefault("KERAS_HOME", str(Path(cache_folder, "churn-pipeline", "keras")))
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    with silenced():
        import tensorflow as tf

        tf.config.experimental.enable_op_determinism()
        tf.config.list_physical_devices("GPU")
    for name in ("tensorflow", "tf2onnx", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
    return tf


@contextmanager
def on_device(wanted: str) -> Iterator[str]:
    """Run the block on the device that the settings ask for, and yield "gpu" or "cpu"."""
    tf = start_tensorflow()
    has_gpu = bool(tf.config.list_physical_devices("GPU"))
    if wanted == "gpu" and not has_gpu:
        raise ChurnError(
            f'training.device is "gpu", but TensorFlow sees none. {why_no_gpu()} '
            f"{GPU_REMEDY}, or set "
            'device = "auto" to fall back to the CPU.'
        )
    device = "gpu" if has_gpu and wanted != "cpu" else "cpu"
    # TensorFloat-32 rounds products so much that the ONNX export would no longer agree.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    with tf.device(f"/{device.upper()}:0"):
        yield device
