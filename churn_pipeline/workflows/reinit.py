"""What `init --force` keeps of a workspace that exists already: all that it is not told anew."""

import logging
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from tomlkit import TOMLDocument

from churn_pipeline.checks.acceptance import changed_meaning
from churn_pipeline.checks.findings import columns_of
from churn_pipeline.checks.suite import Suite
from churn_pipeline.checks.swaps import find_swaps
from churn_pipeline.domain.reason_codes import GENERAL, codes_of
from churn_pipeline.domain.schema import KIND_GROUPS
from churn_pipeline.domain.settings import Settings, Source
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.workflows.redefinitions import NOTES, note
from churn_pipeline.workflows.survey import InitOptions

log = logging.getLogger(__name__)


def with_earlier_options(options: InitOptions, earlier: dict[str, Any]) -> InitOptions:
    """Return the options, with the earlier settings in place of those that were not given."""
    source = earlier.get("source", {})
    is_same_label = (options.label or "").lower() == str(source.get("label")).lower()
    return replace(
        options,
        positive=options.positive or (str(source.get("positive", "1")) if is_same_label else None),
        horizon=options.horizon or source.get("horizon"),
        timezone=options.timezone or earlier.get("schedule", {}).get("timezone"),
    )


def managed_keys(options: InitOptions) -> dict[str, Collection[str]]:
    """Return the settings that `init` writes afresh."""
    given = {"size": options.list_size, "value": options.value, "control": options.control}
    return {
        "source": [key for key in Source.model_fields if key != "changes_every_days"],
        "columns": [*KIND_GROUPS.values(), "ignore", "protected", "clocks", "changed_by_leaving"],
        "list": [key for key, value in given.items() if value],
        "output": ["prefix"] if options.prefix else [],
        "schedule": ["timezone"] if options.timezone else [],
    }


def drop_lost_columns(
    document: TOMLDocument, present: Collection[str], listed: Collection[str]
) -> list[str]:
    """Remove the settings that name a column which is gone, and return which those were."""
    written: Any = document
    dropped, rules = [], written["list"]
    for key, dependant in (("value", "rank_by"), ("per", "sizes")):
        if key in rules and rules[key] not in present:
            dropped += [f"list.{name}" for name in (key, dependant) if rules.pop(name, None)]
    for section, key, known in (
        ("list", "carry", present),
        ("columns", "trusted", listed),
        ("columns", "audit_only", listed),
    ):
        for name in [name for name in written[section].get(key, ()) if name not in known]:
            written[section][key].remove(name)
            dropped.append(f"{name} from {section}.{key}")
    for section in ("reasons", "actions"):
        for name in [*written.get(section, ())]:
            if name not in (*listed, *codes_of(listed), GENERAL):
                del written[section][name]
                dropped.append(f"{name} from [{section}]")
    return dropped


def notes_of_changes(old: Suite, snapshot: Snapshot, settings: Settings) -> dict[str, Any]:
    """Return the earlier notes of changed meaning, and one for each column that now fails.

    Without them, a new suite would let a model serve on units that it has never seen.
    """
    from churn_pipeline.checks.expectations import run_expectations

    checks = [e for e in old["expectations"] if {*columns_of(e)} <= {*settings.snapshot_columns}]
    findings = run_expectations(checks, snapshot.parts(), snapshot.read)
    findings += find_swaps(snapshot.sample, settings.columns.read, old["meta"].get("shapes", {}))
    if changed := changed_meaning(findings, old, settings):
        log.warning(
            "%s would not pass the earlier checks, and so starts afresh: no model that was trained "
            "before now can rely on it.",
            ", ".join(changed),
        )
    return {
        **old["meta"].get(NOTES, {}),
        **{name: note(snapshot.manifest.data_date) for name in changed},
    }
