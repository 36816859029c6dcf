"""Simulated tables that are hard for a network."""

import numpy as np
import pandas as pd


def shop(count=12_000, seed=0):
    """300 branches of uneven size, and amounts with Pareto tails."""
    random = np.random.default_rng(seed)
    branch, plan = random.zipf(1.3, count) % 300, random.integers(0, 40, count)
    spend, tickets = random.pareto(1.1, count) * 40, random.pareto(2, count).round()
    odds = random.normal(0, 0.7, 300)[branch] + random.normal(0, 0.4, 40)[plan] - 0.8
    odds += (tickets > 1) * (1 + (plan < 10)) - 0.3 * np.log1p(spend)
    rows = pd.DataFrame({"branch": branch, "plan": plan}).astype(str).astype("category")
    rows = rows.assign(spend=spend, tickets=tickets, noise=random.standard_cauchy(count))
    return rows, (random.random(count) < 1 / (1 + np.exp(-odds))).astype(int)


def utility(count=15_000, seed=0):
    """An energy supplier's contracts, of which one in ten ends.

    It has dates, heavy tails, many zeros and twin columns. Prices and margins come from menus whose
    neighbouring entries have unrelated effects, and a firm's contracts share their fate.
    """
    random = np.random.default_rng(seed)

    def menu(size, spread):
        entry = random.choice(size, count, p=random.dirichlet(np.full(size, 0.5)))
        return entry, np.sort(random.lognormal(0, 0.4, size))[entry], random.normal(0, spread, size)

    def sometimes(share, values):
        return np.where(random.random(count) < share, values, 0)

    firm = np.where(
        random.random(count) < 0.3, random.integers(0, 120, count), 120 + np.arange(count)
    )
    use = random.lognormal(9.5, 1.9, count + 120).round()[firm]
    tariff, price, of_tariff = menu(50, 0.55)
    deal, margin, of_deal = menu(120, 0.6)
    meter, rent, of_meter = menu(60, 0.5)
    _, power, _ = menu(30, 0)
    joined, renews = 13_000 + random.integers(0, 3400, count), random.integers(0, 365, count)
    channel, campaign = random.zipf(1.8, count) % 8, random.integers(0, 4, count)
    odds = -3.45 + of_deal[deal] + of_tariff[tariff] + of_meter[meter] + 0.5 * np.log(margin)
    odds += np.where(firm < 120, random.normal(0, 1.3, 120)[firm % 120], 0)
    odds += random.normal(0, 0.35, (50, 4))[tariff, campaign] + random.normal(0, 0.25, 8)[channel]
    odds += random.normal(0, 0.7, (10, 10))[tariff // 5, deal // 12]
    odds += random.normal(0, 0.6, (6, 4, 4))[meter // 10, (joined - 13_000) // 850, renews // 92]
    odds += 0.4 * (joined > 15_600) + random.normal(0, 0.2, 13)[renews // 30]
    rows = pd.DataFrame({"channel": channel, "campaign": campaign}).astype(str).astype("category")
    rows = rows.assign(
        use_in_year=use,
        use_in_month=sometimes(0.67, use / 12 * random.lognormal(0, 0.3, count)).round(),
        gas=sometimes(0.18, random.lognormal(10, 2, count)).round(),
        forecast=(use**0.5 * random.lognormal(2, 0.8, count)).round(2),
        paid=sometimes(0.58, random.lognormal(4.5, 1.3, count)).round(2),
        discount=sometimes(0.04, random.choice([10, 20, 30], count)),
        price=(0.13 * price).round(6),
        peak_price=np.where(tariff % 2, 0.1 * price, 0).round(6),
        standing_charge=(40 + tariff // 8 * 0.7).round(4),
        meter_rent=(20 * rent**3).round(2),
        gross_margin=(22 * margin).round(2),
        net_margin=(22 * margin - sometimes(0.001, 5)).round(2),
        total_margin=(margin * use**0.5 * random.lognormal(0, 0.6, count)).round(2),
        power=(14 * power).round(3),
        products=1 + random.poisson(0.3, count),
        joined=joined,
        years=(16_800 - joined) // 365,
        changed=np.where(random.random(count) < 0.5, joined, random.integers(joined, 16_800)),
        renewed=16_450 + renews,
        ends=16_815 + renews,
    )
    return rows, (random.random(count) < 1 / (1 + np.exp(-odds))).astype(int)
