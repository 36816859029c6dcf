"""Training on a million labelled rows: a whole first `churn run` against bagged CatBoost's fit.

python -m benchmarks.large_training ../shared [ROWS]

Both learn from the same simulated customers, and are judged on 200,000 others.
"""

import runpy
import sys
import tempfile
import time
from pathlib import Path

from sklearn.metrics import roc_auc_score

from benchmarks.timing import timed
from tests.support.workspace import CHURN, Workspace, bank

UNSEEN = 200_000

if __name__ == "__main__":
    count = int(sys.argv[2]) if sys.argv[2:] else 1_000_000
    rows = bank(count + UNSEEN).drop(columns=["RowNumber", "Surname"])
    truth = rows.set_index("CustomerId").Exited[count:]
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder), "sqlite:///bank.db")
        workspace.load(rows.assign(Exited=rows.Exited.where(rows.index < count)))
        workspace.init(quick=False)
        ours, memory = timed(CHURN, "run", cwd=folder)
        scores = workspace.scores().set_index("customer_id").probability[truth.index]
    print(f"churn run: {ours:.0f} s, {memory:.1f} GB, ROC AUC {roc_auc_score(truth, scores):.4f}")

    peer = runpy.run_path(f"{sys.argv[1]}/peers/quality.py")["bagged_catboost"]
    features = rows.drop(columns=["CustomerId", "Exited"])
    features = features.astype(dict.fromkeys(["Geography", "Gender"], "category"))
    started = time.perf_counter()
    scores = peer(features[:count], rows.Exited[:count].to_numpy(), features[count:])
    theirs = time.perf_counter() - started
    print(
        f"bagged CatBoost: {theirs:.0f} s ({theirs / ours:.1f} times ours), "
        f"ROC AUC {roc_auc_score(truth, scores):.4f}"
    )
