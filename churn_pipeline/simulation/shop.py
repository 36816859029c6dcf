"""A shop's orders and support tickets."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa

_WEEKDAYS = np.array([1.15, 1.05, 1, 1, 1.1, 0.9, 0.8])
_SECONDS, _FIRST_ID = 86_400, 47_310_000


@dataclass(frozen=True)
class Shop:
    customers: int
    start: date
    days: int
    seed: int = 0
    usual_gap: float = 25  # days between a typical customer's orders
    season: float = 0.15  # how much more is bought in December, and less in June


def simulate_shop(shop: Shop) -> dict[str, pa.Table]:
    """Customers order at their own pace. Before leaving they slow down, spend less and complain."""
    random, count = np.random.default_rng(shop.seed), shop.customers
    rate = random.lognormal(-np.log(shop.usual_gap), 0.7, count).clip(max=0.8)
    basket, in_the_app = random.lognormal(3.6, 0.5, count), random.beta(1, 1.5, count)
    arrives = random.integers(-shop.days // 2, shop.days, count)
    leaves = arrives.clip(min=0) + random.exponential(350 + 600 * in_the_app + 10 * shop.usual_gap)
    orders, tickets = [], []
    for number in range(shop.days):
        day = np.datetime64(shop.start) + number
        when = day.item()
        busy = _WEEKDAYS[when.weekday()] * (1 + shop.season * np.cos((when.month - 12) * np.pi / 6))
        is_there = (arrives <= number) & (number < leaves)
        keen = np.clip((leaves - number) / 120, 0.35, 1)
        buyers = np.flatnonzero(
            is_there & ((random.random(count) < rate * busy * keen) | (arrives == number))
        )
        size = len(buyers)
        total = basket[buyers] * keen[buyers] * random.lognormal(0, 0.4, size)
        is_refund = random.random(size) < 0.02 + 0.08 * (keen[buyers] < 1)
        other = random.choice(["web", "shop"], size, p=[0.7, 0.3])
        orders.append(
            {
                "customer_id": _FIRST_ID + buyers,
                "ordered_at": day + random.integers(0, _SECONDS, size).astype("timedelta64[s]"),
                "total": np.where(is_refund, -total, total).round(2),
                "channel": np.where(random.random(size) < in_the_app[buyers], "app", other),
            }
        )
        callers = np.flatnonzero(is_there & (random.random(count) < 0.001 + 0.012 * (1 - keen)))
        moments = random.integers(0, _SECONDS, len(callers)).astype("timedelta64[s]")
        tickets.append({"customer_id": _FIRST_ID + callers, "opened_at": day + moments})
    return {
        name: pa.table({column: np.concatenate([d[column] for d in days]) for column in days[0]})
        for name, days in (("orders", orders), ("tickets", tickets))
    }
