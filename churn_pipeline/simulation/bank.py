"""A simulated retail bank, whose true chances of leaving are known."""

import numpy as np
import pyarrow as pa

ID, LABEL, VALUE = "CustomerId", "Exited", "Balance"
_SYLLABLES = ["al", "ber", "cor", "dan", "el", "fer", "gar", "hol", "is", "jor", "kel", "lam",
              "mor", "nor", "os", "per", "ros", "sal", "tor", "val", "win", "zan"]  # fmt: skip


def simulate_bank(customers: int, seed: int) -> pa.Table:
    """One row for each customer, with `Exited` set for those who left within six months."""
    random = np.random.default_rng(seed)
    country = random.choice(["France", "Germany", "Spain"], customers, p=[0.5, 0.25, 0.25])
    has_savings = random.random(customers) < np.where(country == "Germany", 0.95, 0.55)
    savings = random.normal(115_000, 32_000, customers).clip(500).round(2)
    bank = {
        "RowNumber": np.arange(1, customers + 1),
        "CustomerId": 15_000_000 + random.choice(customers * 25, customers, replace=False),
        "Surname": ["".join(name).title() for name in random.choice(_SYLLABLES, (customers, 3))],
        "CreditScore": random.normal(655, 95, customers).clip(350, 850).astype(int),
        "Geography": country,
        "Gender": random.choice(["Female", "Male"], customers),
        "Age": (18 + random.gamma(4.2, 5.0, customers)).clip(max=92).astype(int),
        "Tenure": random.integers(0, 11, customers),
        "Balance": np.where(has_savings, savings, 0.0),
        "NumOfProducts": random.choice([1, 2, 3, 4], customers, p=[0.5, 0.46, 0.03, 0.01]),
        "HasCrCard": (random.random(customers) < 0.7).astype(int),
        "IsActiveMember": (random.random(customers) < 0.52).astype(int),
        "EstimatedSalary": random.lognormal(11.2, 0.5, customers).round(2),
    }
    exited = random.random(customers) < chance_of_leaving(pa.table(bank))
    return pa.table(bank | {LABEL: exited.astype(int)})


def chance_of_leaving(bank: pa.Table | dict[str, np.ndarray]) -> np.ndarray:
    def column(name: str) -> np.ndarray:
        return np.asarray(bank[name])

    inactive = 1 - column("IsActiveMember")
    nearing_retirement = np.exp(-(((column("Age") - 56) / 12) ** 2))
    log_odds = (
        -2.9
        + nearing_retirement * (1.9 + 1.5 * inactive)
        + 0.6 * inactive
        + np.array([0, 0.2, -1.2, 2.8, 4.0])[column("NumOfProducts")]
        + 0.85 * (column("Geography") == "Germany")
        + 0.25 * (column("Gender") == "Female")
        + 0.5 * (column("Balance") > 150_000)
        + 0.9 * (column("CreditScore") < 470)
    )
    return np.asarray(1 / (1 + np.exp(-log_odds)))
