"""`churn load` of a large CSV file, against pandas' `read_csv` with `to_sql`.

python -m benchmarks.loading [GIGABYTES] [--postgres]
"""

import argparse
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

from benchmarks.timing import timed
from tests.support.servers import postgres_server

WRITE = """
import sys, numpy as np, pyarrow as pa, pyarrow.csv as csv
from churn_pipeline.simulation.bank import simulate_bank
with open("customers.csv", "wb") as file:
    for part in range(10**6):
        rows, random = simulate_bank(200_000, part), np.random.default_rng(part)
        ids = part * len(rows) + np.arange(len(rows))
        rows = rows.set_column(rows.column_names.index("CustomerId"), "CustomerId", [ids])
        joined = np.datetime64("2015-01-01") + random.integers(0, 4000, len(rows))
        options = csv.WriteOptions(include_header=not part, quoting_style="none")
        csv.write_csv(rows.append_column("Joined", pa.array(joined)), file, options)
        if file.tell() > float(sys.argv[1]) * 1e9:
            break
"""
# In parts and, on SQLite, through its own driver, which is the quickest that pandas has.
PANDAS = """
import sqlite3, sys, pandas as pd, sqlalchemy as sa
url = sys.argv[1].replace("postgresql:", "postgresql+psycopg:")
database = sqlite3.connect("peer.db") if url.startswith("sqlite") else sa.create_engine(url)
for rows in pd.read_csv("customers.csv", chunksize=200_000):
    rows.to_sql("peer", database, index=False, if_exists="append")
"""

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gigabytes", type=float, nargs="?", default=2)
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    server = postgres_server(durable=True) if options.postgres else nullcontext()
    with server as address, tempfile.TemporaryDirectory() as folder:
        url = f"{address}/postgres" if address else "sqlite:///ours.db"
        timed(sys.executable, "-c", WRITE, options.gigabytes, cwd=folder)
        load = ("load", "customers.csv", "--db", url, "--table", "customers")
        ours, memory = timed(Path(sys.executable).with_name("churn"), *load, cwd=folder)
        print(f"churn load: {ours:.1f} s, {memory:.2f} GB", flush=True)
        theirs, memory = timed(sys.executable, "-c", PANDAS, url, cwd=folder)
        print(f"pandas: {theirs:.1f} s, {memory:.2f} GB, {theirs / ours:.2f} times ours")
