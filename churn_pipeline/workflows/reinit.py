"""What `init --force` keeps of a workspace that exists already: all that it is not told anew."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from tomlkit import TOMLDocument

from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.log_settings import EXPECTED_SPEND
from churn_pipeline.domain.reason_codes import GENERAL, codes_of
from churn_pipeline.domain.schema import KIND_GROUPS
from churn_pipeline.domain.settings import Source
from churn_pipeline.workflows.survey import InitOptions, Survey


def with_earlier_options(options: InitOptions, earlier: dict[str, Any]) -> InitOptions:
    """Return the options, with the earlier settings in place of those that were not given."""
    source = earlier.get("source", {})
    is_same_label = (options.label or "").lower() == str(source.get("label")).lower()
    return replace(
        options,
        positive=options.positive or (str(source.get("positive", "1")) if is_same_label else None),
        horizon=options.horizon or source.get("horizon"),
        inactive_days=options.inactive_days
        or (source.get("inactive_days") if options.log.events and not options.left_on else None),
        timezone=options.timezone or earlier.get("schedule", {}).get("timezone"),
    )


def managed_keys(options: InitOptions, spelt: Collection[str]) -> dict[str, Collection[str]]:
    """Return the settings that `init` writes afresh."""
    given = {"size": options.list_size, "value": options.value, "control": options.control}
    return {
        "source": [key for key in Source.model_fields if key != "changes_every_days"],
        "columns": [
            *KIND_GROUPS.values(),
            "ignore",
            "protected",
            "clocks",
            "changed_by_leaving",
            "fixed",
        ],
        "spellings": spelt,
        "list": [key for key, value in given.items() if value],
        "output": ["prefix"] if options.prefix else [],
        "schedule": ["timezone"] if options.timezone else [],
    }


def changed_settings(earlier: dict[str, Any], now: dict[str, Any]) -> list[str]:
    earlier, now = _with_events_apart(earlier), _with_events_apart(now)
    return [
        f"{section}.{key} goes from {was.get(key, 'unset')} to {table.get(key, 'unset')}"
        for section, table in now.items()
        if isinstance(table, dict) and isinstance(was := earlier.get(section, {}), dict)
        for key in was | table
        if was.get(key) != table.get(key)
    ]


def _with_events_apart(written: dict[str, Any]) -> dict[str, Any]:
    source = dict(written["source"])
    tables = {events["table"]: events for events in source.get("events", ())}
    source |= {"events": [*tables]} if tables else {}
    return written | {"source": source} | {f"events of {name}": t for name, t in tables.items()}


def drop_lost_columns(
    document: TOMLDocument, present: Collection[str], listed: Collection[str]
) -> list[str]:
    """Remove the settings that name a column which is gone, and return which those were."""
    written: Any = document
    dropped, rules = [], written["list"]
    for key, dependant in (("value", "rank_by"), ("per", "sizes")):
        if key in rules and rules[key] not in (*present, EXPECTED_SPEND):
            dropped += [f"list.{name}" for name in (key, dependant) if rules.pop(name, None)]
    for section, key, known in (
        ("list", "carry", present),
        ("columns", "trusted", listed),
        ("columns", "audit_only", listed),
    ):
        for name in [name for name in written[section].get(key, ()) if name not in known]:
            written[section][key].remove(name)
            dropped.append(f"{name} from {section}.{key}")
    for name in [*written.get("spellings", ())]:
        if name not in (*present, written["source"].get("left_on")):
            del written["spellings"][name]
    for section in ("reasons", "actions"):
        for name in [*written.get(section, ())]:
            if name not in (*listed, *codes_of(listed), GENERAL):
                del written[section][name]
                dropped.append(f"{name} from [{section}]")
    return dropped


def require_no_renaming(earlier: dict[str, Any], survey: Survey) -> None:
    """Stop if a column with settings of its own may only have changed its name."""
    columns, rules = earlier.get("columns", {}), earlier.get("list", {})
    if any(
        earlier.get("source", {}).get(key) != survey.source.get(key) for key in ("table", "query")
    ):
        return
    roles = (columns.get(role, ()) for role in ("protected", "audit_only", "changed_by_leaving"))
    named = {rules.get("value"), rules.get("per"), *rules.get("carry", ())}
    named = named.union(*roles, earlier.get("reasons", ()), earlier.get("actions", ()))
    for kind, group in KIND_GROUPS.items():
        gone = [n for n in columns.get(group, ()) if n in named - {*survey.kinds, *survey.left_out}]
        new = [name for name in survey.kinds if survey.kinds[name] == kind and survey.is_new(name)]
        if gone and new:
            raise UsageError(
                f"{', '.join(gone)} is gone from the source, and {', '.join(new)} is new. If that "
                "is a renaming, `churn run` and then `churn accept` keep its settings and its "
                "history. If not, remove it from churn.toml first."
            )
