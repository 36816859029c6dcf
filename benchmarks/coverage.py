"""How often the impact interval holds the planted effect, under the list's real rules.

python benchmarks/coverage.py [TRIALS]

Each trial runs the simulated bank for nine months: monthly lists with a cool-down, refilling and a
head start, and contacts that cut the chance of leaving for three months. Scores are the true
chances with noise. The planted effect is the mean, over the listed entrants, of their chance of
leaving without contacts less their chance with them.
"""

import sys
from datetime import date

import numpy as np
import pyarrow as pa
from joblib import Parallel, delayed

from churn_pipeline.campaign.control import in_control
from churn_pipeline.campaign.effect import Entrants, first_entries
from churn_pipeline.campaign.list_rules import Candidates, choose_at_risk
from churn_pipeline.domain.settings import AtRiskList
from churn_pipeline.simulation.history import Bank, Events

CUSTOMERS, MONTHS, HORIZON = 3000, 6, 3
RULES = AtRiskList.model_validate({"size": "10%", "control": "10%", "cool_down_days": 60})


def trial(seed, save_rate):
    bank, random = Bank(CUSTOMERS, date(2024, 1, 1), seed, Events()), np.random.default_rng(seed)
    last_contact, listed, arrivals, left_in = np.full(CUSTOMERS, -99), [], [], {}
    for month in range(MONTHS + HORIZON):
        ids = pa.chunked_array([bank.ids])
        scores = bank.chances(1, paths=1) * random.lognormal(0, 0.3, CUSTOMERS)
        everyone = Candidates(
            ids_at=ids.take,
            probability=scores,
            priority=scores,
            is_excluded=month - last_contact < RULES.cool_down_days / 30,
            was_listed=np.isin(bank.ids, listed),
            is_control=in_control(ids, RULES.control, str(seed)),
        )
        places = choose_at_risk(everyone, RULES, [])
        listed, new = bank.ids[places], places[~everyone.was_listed[places]]
        last_contact[places[~everyone.is_control[places]]] = month
        if month < MONTHS:
            # A contact lasts the whole horizon, so later ones add nothing within it.
            gap = np.zeros(CUSTOMERS)
            if save_rate:
                gap = bank.chances(HORIZON, 1) - bank.chances(HORIZON, 1, save_rate)
            columns = {"customer_id": bank.ids[new], "run_number": np.full(len(new), month)}
            arrivals.append(
                pa.table(columns | {"control": everyone.is_control[new], "gap": gap[new]})
            )
        before = bank.ids
        gone = bank.advance(save_rate * (month - last_contact < HORIZON))
        left_in |= dict.fromkeys(gone[0].to_pylist(), month)
        last_contact[bank.ids != before] = -99
    entries = first_entries(pa.concat_tables(arrivals)).to_pandas()
    found = Entrants(
        left=(entries.customer_id.map(left_in) < entries.run_number + HORIZON).to_numpy(),
        is_control=entries.control.to_numpy(),
        control_share=np.full(len(entries), RULES.control),
        value=np.full(len(entries), np.nan),
    ).effect()
    return found.difference.low <= entries.gap[~entries.control].mean() <= found.difference.high


if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 1000
    for save_rate in (0, 0.4):
        covered = Parallel(-1)(delayed(trial)(seed, save_rate) for seed in range(trials))
        print(
            f"contacts save {save_rate:.0%}: covered in {np.mean(covered):.1%} of {trials:,} trials"
        )
