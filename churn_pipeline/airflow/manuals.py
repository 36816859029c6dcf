"""What Airflow shows an operator at the top of each of the cycle's DAGs."""

SCORING = """
### Score customers and publish the at-risk list

Runs on its schedule, and whenever the champion changes. If any task fails, **the CRM keeps the
last good list** and one alert is sent.

- **`validate` is red:** the data is broken, and its log names the columns. Repair the source and
  trigger a new run; if the change is real, trigger the operations DAG with `accept`.
- **Scoring is skipped:** the first model is being trained. A list follows, if the training DAG
  is unpaused.
- **`score` is red:** no model can serve, and its log says what is needed.

Any task is safe to clear. A backfill replays stored snapshots, and never replaces a newer list.
"""

TRAINING = """
### Train a challenger, and promote it if its recall holds up

Runs when the scoring DAG finds retraining due, and on its own schedule. It trains on the latest
**validated** snapshot, and a promotion triggers scoring.

- **A refused challenger is a green run.** The log of `evaluate` says why; the champion stays.
- **`train` stays queued:** no worker serves the training queue. Lists still ship on the champion,
  and `watch_queue` sends an alert.
- **Everything is skipped:** no training was due. The log of `plan` says why.

Any task is safe to clear. A request to retrain stays in the database until it has been answered.
"""

WRONG_SETTINGS = """
### churn.toml is wrong

This DAG exists only while the workspace's settings are wrong, and the log of its task names the
mistake. Until that is mended every run fails, and **the CRM keeps the last good list**.
"""

PERFORMANCE = """
### Compare past lists with who really left

Runs after each published list. Once a list's horizon has passed, its recall, precision, lift and
calibration go into the `performance` table, overall and by segment.

If a list caught clearly fewer leavers than its scores promised, an alert is sent and the training
DAG is woken, whether or not any column has drifted.
"""
