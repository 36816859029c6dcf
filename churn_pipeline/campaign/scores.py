"""A run's scores as Parquet: a file for each part of its snapshot, in the same order."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from churn_pipeline.connections.folders import Place, children, remove_file
from churn_pipeline.connections.parquet import read_parquet, write_parquet
from churn_pipeline.store.runs import Run


@dataclass(frozen=True)
class StoredScores:
    """`customer_id` and `probability`, with `value` and `segment` if the list's rules need them."""

    folder: Place
    version: str

    @classmethod
    def of(cls, snapshots: Place, run: Run, version: str | None = None) -> "StoredScores":
        return cls(snapshots / run.scores_folder, version or str(run.model_version))

    def files(self) -> dict[int, Place]:
        return {
            int(file.stem.partition("-")[2]): file
            for file in children(self.folder, ".parquet")
            if file.name.startswith(f"{self.version}-")
        }

    def write(self, part: int, rows: pa.Table) -> None:
        write_parquet(self.folder / f"{self.version}-{part:05}.parquet", rows)

    def parts(self, columns: list[str] | None = None) -> Iterator[pa.Table]:
        return (read_parquet(file, columns) for file in self.files().values())

    def read(self) -> pa.Table:
        return pa.concat_tables(self.parts())

    @staticmethod
    def for_the_crm(part: pa.Table) -> pa.Table:
        return pa.table({"customer_id": part[0], "probability": part[1].cast(pa.float64())})

    def ids_at(self, places: NDArray[np.intp]) -> pa.ChunkedArray:
        """`places` count through all the parts, and are in rising order."""
        pieces, start = [], 0
        for part in self.parts(["customer_id"]):
            first, last = np.searchsorted(places, [start, start + len(part)])
            pieces.append(part.take(places[first:last] - start))
            start += len(part)
        return pa.concat_tables(pieces)[0]

    def find(self, customer: int | str) -> tuple[int, float] | None:
        """Return a customer's place and probability, if they were scored."""
        start = 0
        for file in self.files().values():
            ids = read_parquet(file, ["customer_id"])[0]
            if (place := pc.index(ids, customer).as_py()) >= 0:
                return start + place, read_parquet(file, ["probability"])[0][place].as_py()
            start += len(ids)
        return None

    def drop_other_versions(self) -> None:
        for file in children(self.folder, ".parquet"):
            if not file.name.startswith(f"{self.version}-"):
                remove_file(file)
