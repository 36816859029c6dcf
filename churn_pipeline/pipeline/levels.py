"""Whether the champion's probabilities need another level, going by its lists' outcomes."""

from contextlib import suppress

from churn_pipeline.campaign.realised import realised
from churn_pipeline.domain.horizon import DEFAULT_HORIZON
from churn_pipeline.modeling.level import FAR, is_far_off, shift_for
from churn_pipeline.modeling.model_store import Card, Level
from churn_pipeline.modeling.performance import RISK_TENTH, Performance
from churn_pipeline.modeling.versions import Models


def card_of(models: Models, version: str) -> Card | None:
    with suppress(FileNotFoundError, ValueError):
        return models.files.card(version)
    return None


def far_off_list(models: Models) -> Performance | None:
    """Return the latest measured list, if the rate that it promised was far from true."""
    latest = next(reversed(realised(models.store.tables)), None)
    card = latest and card_of(models, latest.model_version)
    if not (latest and card and is_far_off(latest)) or card.definition.rule_horizon:
        return None
    horizon = models.store.runs.get(latest.run_id).horizon or DEFAULT_HORIZON
    is_comparable = (
        horizon == models.settings.source.churn_horizon.text and models.has_todays_label(card)
    )
    return latest if is_comparable else None


def is_news(models: Models, far_off: Performance) -> bool:
    """Whether a wrong level is worth an alert. It is not, in a stopgap that has been replaced."""
    card = card_of(models, far_off.model_version)
    return far_off.model_version == models.champion_name() or bool(card and card.horizon)


def wanted_level(models: Models) -> Level | None:
    """Return the level that the champion should have, if it has another."""
    latest, champion = far_off_list(models), models.champion()
    if not (latest and champion and (then := card_of(models, latest.model_version))):
        return None
    now = champion.card
    # A model that has since learned from history was calibrated on those very outcomes.
    is_alike = then.data == now.data.model_copy(
        update={"churn_rate": then.data.churn_rate}
    ) or not (then.definition.horizon or now.definition.horizon)
    tenths = realised(models.store.tables, as_of=latest.as_of, segment_by=RISK_TENTH)
    shift = shift_for(tenths) + (then.level.shift if then.level else 0)
    if not is_alike or abs(shift - (now.level.shift if now.level else 0)) <= FAR:
        return None
    horizon = models.settings.source.churn_horizon.text
    return Level(shift=shift, horizon=horizon, as_of=latest.as_of, measured_on=latest.measured_on)


def is_recalibration_due(models: Models) -> bool:
    if (level := wanted_level(models)) is None:
        return False
    champion = models.champion_name()
    tried = (card_of(models, record.model_version) for record in models.store.registry.all())
    return not any(
        card.level.as_of == level.as_of and card.level.of_version == champion
        for card in tried
        if card and card.level and not models.unsound_nights(card.model_version)
    )


def inherited_level(models: Models) -> Level | None:
    """Return the level for a new model of the table's own leavers, whose share is as misleading."""
    champion = models.champion()
    if not (champion and models.labels) or models.labels.from_history:
        return None
    level = wanted_level(models) or champion.card.level
    is_current = level and level.horizon == models.settings.source.churn_horizon.text
    return level.model_copy(update={"of_version": None}) if level and is_current else None
