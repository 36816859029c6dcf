"""Whether this worker was meant to have a GPU, and why TensorFlow sees none."""

import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

_LOOK = "import tensorflow as tf; tf.config.list_physical_devices('GPU')"
_COMPLAINT = re.compile(r"\] (.*(?:cuInit|Could not load dynamic library|Ignoring visible gpu).*)")
_MOST_COMPLAINTS, _PATIENCE_SECONDS = 3, 120
_OF_THE_GPU_EXTRA = ("nvidia-cuda-nvcc", "nvidia-cuda-nvcc-cu12")
GPU_REMEDY = "Install the NVIDIA driver and the `gpu` extra on this worker"


def is_gpu_expected() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in {"", "-1"}:  # hidden on purpose
        return False
    return (
        Path("/dev/nvidiactl").exists()
        or shutil.which("nvidia-smi") is not None
        or os.environ.get("NVIDIA_VISIBLE_DEVICES", "") not in {"", "void", "none"}
        or any([*distributions(name=name)] for name in _OF_THE_GPU_EXTRA)
    )


def why_no_gpu() -> str:
    """Ask TensorFlow again, in a process that sees no customer data, and so may be quoted."""
    talkative = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}
    try:
        said = subprocess.run(
            [sys.executable, "-c", _LOOK],
            env=os.environ | talkative,
            capture_output=True,
            text=True,
            timeout=_PATIENCE_SECONDS,
        ).stderr
    except subprocess.TimeoutExpired:
        return "The driver does not answer."
    complaints = [line.partition("; LD_LIBRARY_PATH")[0] for line in _COMPLAINT.findall(said)]
    reason = "; ".join([*dict.fromkeys(complaints)][:_MOST_COMPLAINTS])
    return f"TensorFlow says: {reason}." if reason else "TensorFlow gives no reason."
