"""Two columns that give the label away together, though each is innocent alone.

The usual case is a start date beside a duration, which stops counting when a customer leaves.
"""

from collections.abc import Collection
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.isotonic import IsotonicRegression

from churn_pipeline.checks.leakage import FEWEST_LEAVERS, crossed_rates, groups_of, judge_column
from churn_pipeline.domain.schema import Kind
from churn_pipeline.features.bands import as_numbers

Labels = NDArray[np.bool_]

_MOST_OF_A_CLASS, _MOST_CROSSED_COLUMNS, _MOST_CELLS = 5000, 40, 2000
_MOST_PAIRS_IN_STEP = 2000
_IN_STEP = 0.95  # as a rank correlation among stayers
_PERFECT_AUC = 0.99  # two strong and honest columns may well reach what one alone cannot


def leaky_pairs(
    rows: pa.Table, left: Labels, kinds: dict[str, Kind], trusted: Collection[str] = ()
) -> dict[str, str]:
    """Return the column to leave out of each such pair, and why."""
    if min(left.sum(), (~left).sum()) < FEWEST_LEAVERS:
        return {}
    order = np.random.default_rng(0).permutation(len(left))
    places = np.concatenate([order[side[order]][:_MOST_OF_A_CLASS] for side in (left, ~left)])
    rows, left = rows.select([*kinds]).take(places), left[places]
    found: dict[str, str] = {}
    for suspect, other in (*_out_of_step(rows, left, kinds), *_perfect_together(rows, left)):
        if suspect not in trusted and not {suspect, other} & found.keys():
            found[suspect] = f"gives the label away together with {other}"
    return found


def _out_of_step(rows: pa.Table, left: Labels, kinds: dict[str, Kind]) -> list[tuple[str, str]]:
    """Return the pairs that move as one among stayers, and part company among leavers."""
    ordered = [name for name, kind in kinds.items() if kind in {Kind.NUMBER, Kind.DATE}]
    numbers = pd.DataFrame({name: as_numbers(rows[name]) for name in ordered}, range(len(left)))
    ranks = numbers[~left].rank()
    in_step = ranks.fillna(ranks.mean()).corr().abs().fillna(0).to_numpy()
    is_present = numbers.notna().to_numpy(float)
    is_close = np.triu(in_step >= _IN_STEP * (is_present.T @ is_present) / len(left), 1)
    closest_first = sorted(np.argwhere(is_close), key=lambda at: -in_step[at[0], at[1]])
    found = []
    for first, second in closest_first[:_MOST_PAIRS_IN_STEP]:
        pair = ordered[first], ordered[second]
        both = numbers[[*pair]].dropna()
        gone = left[both.index]
        if min(gone.sum(), (~gone).sum()) < FEWEST_LEAVERS:
            continue
        if any(_parts_company(both[a], both[b], gone) for a, b in (pair, pair[::-1])):
            # A duration rather than a date, and then the one that leaving has changed more.
            moved = (both[gone].mean() - both[~gone].mean()).abs() / both.std()
            suspect = max(pair, key=lambda name: (kinds[name] != Kind.DATE, moved[name]))
            found.append((suspect, pair[pair[0] == suspect]))
    return found


def _parts_company(x: pd.Series, y: pd.Series, left: Labels) -> bool:
    line = IsotonicRegression(increasing="auto", out_of_bounds="clip").fit(x[~left], y[~left])
    off_the_line = pa.chunked_array([y.to_numpy() - line.predict(x)])
    return judge_column(off_the_line, left, is_strict=True)[1] is not None


def _perfect_together(rows: pa.Table, left: Labels) -> list[tuple[str, str]]:
    groups = {name: groups_of(rows[name], left) for name in rows.column_names}
    groups = {name: np.unique(codes, return_inverse=True)[1] for name, codes in groups.items()}
    alone = {name: _roc_auc(codes, left) for name, codes in groups.items()}
    strongest = sorted(alone, key=alone.__getitem__, reverse=True)[:_MOST_CROSSED_COLUMNS]
    return [
        (a, b)
        for a, b in combinations(strongest, 2)
        if alone[a] < _PERFECT_AUC
        and (groups[a].max() + 1) * (width := groups[b].max() + 1) <= _MOST_CELLS
        if _roc_auc(groups[a] * width + groups[b], left) >= _PERFECT_AUC
    ]


def _roc_auc(groups: NDArray[np.intp], left: Labels) -> float:
    levels = (1000 * crossed_rates(groups, left)).astype(int)
    leavers, stayers = (np.bincount(levels[side], minlength=1001) for side in (left, ~left))
    return float(leavers @ (stayers.cumsum() - stayers / 2) / leavers.sum() / stayers.sum())
