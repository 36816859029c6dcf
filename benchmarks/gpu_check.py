"""Trains the network on a GPU and on the CPU, and compares their predictions and time.

KERAS_BACKEND=tensorflow python benchmarks/gpu_check.py [ROWS]    # or jax, or torch

It needs Keras, one backend and NumPy, and reads `networks.py` by its path.
"""

import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

NETWORKS = Path(__file__).parents[1] / "churn_pipeline" / "modeling" / "networks.py"
NUMBERS, CODES = 20, (3, 12, 200)
EPOCHS = 3


def simulate(rows):
    random = np.random.default_rng(0)
    numbers = random.normal(size=(rows, NUMBERS))
    codes = np.column_stack([random.integers(0, count, rows) for count in CODES])
    log_odds = np.sin(2 * numbers[:, 0]) + numbers[:, 1] * (codes[:, 0] - 1) - 1.5
    left = random.random(rows) < 1 / (1 + np.exp(-log_odds))
    return np.hstack([numbers, codes]).astype("float32"), left.astype("float32")


def train_here(device, rows, folder):
    """The GPU's process leaves its weights in `folder`, for the CPU's to score with."""
    import keras

    if device == "gpu" and not any(
        name.startswith(("gpu", "cuda")) for name in visible_devices(keras)
    ):
        sys.exit(f"{keras.backend.backend()} sees no GPU.")
    networks = runpy.run_path(NETWORKS)
    matrix, left = simulate(rows + 20_000)
    unseen, unseen_left = matrix[rows:], left[rows:]
    keras.utils.set_random_seed(0)
    edges = networks["bin_edges"](matrix[:rows, :NUMBERS])
    network = networks["embedding_network"](edges, CODES, [{"units": 64}, {"units": 32}], 1)
    network.compile(keras.optimizers.AdamW(3e-3), networks["member_loss"])
    started = time.perf_counter()
    network.fit(matrix[:rows], left[:rows], batch_size=1024, epochs=EPOCHS, verbose=0)
    seconds = time.perf_counter() - started
    served = networks["calibrated"](network, 1.0, 0.0)
    scores = served.predict(unseen, batch_size=8192, verbose=0)[:, 0]
    loss = -np.log(np.where(unseen_left, scores, 1 - scores)).mean()
    result = {"seconds": seconds, "log_loss": float(loss)}
    if not (folder / "scores.npy").exists():
        np.save(folder / "scores.npy", scores)
        served.save_weights(folder / "first.weights.h5")
    else:
        served.load_weights(folder / "first.weights.h5")
        again = served.predict(unseen, batch_size=8192, verbose=0)[:, 0]
        result["gap"] = float(np.abs(again - np.load(folder / "scores.npy")).max())
    print(json.dumps(result))


def visible_devices(keras):
    if keras.backend.backend() == "torch":
        import torch

        return ["cuda"] if torch.cuda.is_available() else []
    if keras.backend.backend() == "jax":
        import jax

        return [device.platform for device in jax.devices()]
    import tensorflow as tf

    return [device.device_type.lower() for device in tf.config.list_physical_devices()]


def compare(rows, first):
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for device in (first, "cpu"):
            hidden = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"} if device == "cpu" else {}
            done = subprocess.run(
                [sys.executable, __file__, str(rows), device, folder],
                env=os.environ | {"NVIDIA_TF32_OVERRIDE": "0"} | hidden,
                capture_output=True,
                text=True,
            )
            if done.returncode:
                sys.exit(done.stderr.splitlines()[-1])
            results.append(result := json.loads(done.stdout.splitlines()[-1]))
            print(f"{device}: {result['seconds']:.1f} s, log loss {result['log_loss']:.4f}")
    gap, loss_gap = results[1]["gap"], abs(results[0]["log_loss"] - results[1]["log_loss"])
    print(f"the same weights differ by at most {gap:.1g} between the two")
    sys.exit(0 if gap < 1e-4 and loss_gap < 0.01 else "The two devices disagree.")


if __name__ == "__main__":
    size = int(sys.argv[1]) if sys.argv[1:] else 500_000
    if sys.argv[3:]:
        train_here(sys.argv[2], size, Path(sys.argv[3]))
    else:  # a second argument of "cpu" tries the script itself on a machine with no GPU
        compare(size, sys.argv[2] if sys.argv[2:] else "gpu")
