"""Whether contacting the list keeps customers."""

from bisect import bisect_right
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import TypeAdapter

from churn_pipeline.campaign.effect import (
    USUAL_SAVE_RATE,
    Effect,
    Entrants,
    day_of_answer,
    entrants_needed,
    first_entries,
)
from churn_pipeline.campaign.list_rules import TIER_NAMES, Tiers
from churn_pipeline.domain.settings import Settings
from churn_pipeline.features.segments import Segments, segment_columns, segments_of
from churn_pipeline.history.protocol import History
from churn_pipeline.store.outreach import Outreach

_FEWEST_CONTROLS = 10  # in a segment that is shown


@dataclass(frozen=True, kw_only=True)
class Impact:
    as_of: date
    horizon: str
    verdict: str
    waiting: int = 0  # customers whose horizon has not passed yet
    overall: Effect | None = None
    by_segment: dict[str, dict[str, Effect]] | None = None


IMPACT = TypeAdapter(Impact)


def measure_impact(settings: Settings, outreach: Outreach, history: History) -> Impact:
    runs = {r.run_number: r for r in outreach.lists()}
    trials = [number for number, run in runs.items() if run.control_share]
    entries = first_entries(outreach.arrivals(runs)) if trials else None
    if entries is not None:
        is_trial = pc.is_in(entries["run_number"], pa.array(trials))
        entries = entries.filter(pc.and_not(is_trial, entries["was_listed_before"]))
    if entries is None or not len(entries):
        verdict = (
            "No customer has been listed beside a control group, so there is nothing to compare "
            'with. Set control = "10%" under [list] in churn.toml; new arrivals count from then on.'
        )
        return Impact(as_of=history.today, horizon=history.horizon.text, verdict=verdict)

    numbers, probability = entries["run_number"].to_numpy(), entries["probability"].to_numpy()
    left, known = np.zeros((2, len(entries)), bool)
    shares, tiers = np.empty(len(entries)), np.empty(len(entries), np.intp)
    days: list[date] = []
    for number, start, count in zip(
        *np.unique(numbers, return_index=True, return_counts=True), strict=True
    ):
        run, own = runs[number], slice(start, start + count)
        shares[own], days = run.control_share, days + [run.as_of] * count
        tiers[own] = Tiers(run.medium_from or 0, run.high_from or 0).of(probability[own])
        left[own], known[own] = history.outcomes(
            run.as_of, history.horizon, entries["customer_id"][own]
        )
    entrants = Entrants(
        left=left,
        is_control=entries["is_control"].to_numpy(),
        control_share=shares,
        value=entries["value_at_risk"].to_numpy() / probability.clip(1e-12),
    )
    overall, by_segment = entrants.where(known).effect(), {}
    segments = (
        {"tier": (TIER_NAMES, tiers)} | _segments(settings, history, entries, days)
        if overall
        else {}
    )
    # Who entered before the oldest stored date can be described only if they stayed.
    is_described = known & (np.array(days) >= history.grid()[0])
    for column, (names, codes) in segments.items():
        counted = known if column == "tier" else is_described
        effects = {
            name: entrants.where(counted & (codes == c)).effect() for c, name in enumerate(names)
        }
        by_segment[column] = {
            name: effect
            for name, effect in effects.items()
            if effect and effect.controls >= _FEWEST_CONTROLS
        }
    rate = float(left[known].mean() if left.any() else probability.mean())
    return Impact(
        as_of=history.today,
        horizon=history.horizon.text,
        verdict=_verdict(settings, outreach, history, overall, days, rate, float(shares.mean())),
        waiting=sum(day > history.today - history.horizon.span for day in days),
        overall=overall,
        by_segment=by_segment,
    )


def _segments(
    settings: Settings, history: History, entries: pa.Table, days: list[date]
) -> Segments:
    """Return each customer's segments at the start of the period in which they entered."""
    grid, pieces = history.grid(), []
    places = {day: max(bisect_right(grid, day) - 1, 0) for day in set(days)}
    of_entry, order = np.array([places[day] for day in days]), []
    for place in np.unique(of_entry):
        rows, own = (
            history.customers(grid[place], [*segment_columns(settings)]),
            np.flatnonzero(of_entry == place),
        )
        pieces.append(rows.take(pc.index_in(entries["customer_id"].take(own), rows[history.id])))
        order.append(own)
    return segments_of(settings, pa.concat_tables(pieces).take(np.concatenate(order).argsort()))


def _verdict(
    settings: Settings,
    outreach: Outreach,
    history: History,
    found: Effect | None,
    days: list[date],
    rate: float,
    share: float,
) -> str:
    verdict = "It is too early to say."
    if found:
        verdict = (
            f"Within {history.horizon.text}, {found.listed_rate.value:.1%} of {found.listed:,} "
            f"listed customers left, against {found.control_rate.value:.1%} of {found.controls:,} "
            "in the control group."
        )
        saved = found.customers_saved
        if not any(min(days) <= day < history.today for day in outreach.contact_days()):
            verdict += (
                f" No contact is recorded in {settings.output.prefix}contacts: if the list was not "
                "worked, any difference is chance."
            )
        interval = f"{saved.value:,.0f} (95% interval: {saved.low:,.0f} to {saved.high:,.0f})"
        if found.is_clear:
            outcome = "The list helps" if saved.value > 0 else "The list does harm"
            return f"{verdict} {outcome}. Customers saved: {interval}."
        verdict += f" That is no clear difference. Customers saved: {interval}."
    save_rate = settings.at_risk.save_rate or USUAL_SAVE_RATE
    needed = entrants_needed(rate, share, save_rate)
    aim = f"To see contacts that save {save_rate:.0%} of leavers takes about {needed:,} customers"
    day = day_of_answer(sorted(days), needed, history.today, history.horizon)
    if day is None:
        first = history.horizon.after(min(days))
        early = f" A first estimate is due on {first}." if first > history.today else ""
        pace = f"{len(days):,} have been listed, and too few lately to say when"
        return f"{verdict} {aim}; {pace}.{early}"
    if day <= history.today:
        return f"{verdict} {aim}, and there have been that many, so any effect is probably smaller."
    return f"{verdict} {aim}: wait about {(day - history.today).days:,} more days, until {day}."
