"""Removing customers from all that the pipeline keeps, now and in later runs."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from churn_pipeline.connections.ids import IdSet, folded
from churn_pipeline.domain.errors import ChurnError, UsageError
from churn_pipeline.history.moves import joined, within, without
from churn_pipeline.history.source_tables import source_tables
from churn_pipeline.pipeline.running import with_no_run
from churn_pipeline.pipeline.workspace import Workspace
from churn_pipeline.sources.values import conform_ids
from churn_pipeline.workflows.erasure import erase_files, files_with
from churn_pipeline.workflows.explain import parse_id

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Erasure:
    ids: pa.ChunkedArray
    in_any_spelling: bool  # unless another customer's id differs only in that
    replaces_key: bool  # with these, the erasures under a lost key have all been given again
    effects: list[str]


def plan_erasure(
    workspace: Workspace, written: Sequence[str], *, unknown: bool = False, no_more: bool = False
) -> Erasure:
    workspace.publishers.require_us()
    store, forgotten = workspace.store, workspace.store.forgotten
    customers = [*dict.fromkeys(parse_id(workspace.settings.source.id_type, w) for w in written)]
    ids = pa.chunked_array([customers], store.tables.arrow_id_type)
    if not (customers or no_more):
        raise UsageError("Give the id of the customer to forget.")
    rows, wanted, seen = [*map(store.publisher.count, customers)], IdSet(ids), [ids[:0]]

    alike, twins = IdSet(folded(ids)), [ids[:0]]

    def note(stored: pa.ChunkedArray) -> NDArray[np.bool_]:
        seen.append(stored.filter(is_wanted := wanted.holds(stored)))
        if pa.types.is_string(ids.type):
            twins.append(stored.filter(~is_wanted & alike.holds(folded(stored))))
        return is_wanted

    files = [*files_with(workspace, note)]
    new = ids.filter(~forgotten.among(ids))
    unseen = without(new, ids.filter(np.array(rows) > 0), *seen)
    has_twins = bool(len(joined(*twins)))
    if (has_twins or not unknown) and len(strangers := _not_in_the_source(workspace, unseen)):
        places = [str(customers.index(customer) + 1) for customer in strangers.to_pylist()]
        which = "That id" if len(ids) == 1 else f"The id in place {', '.join(places)}"
        raise UsageError(
            f"{which} cannot be found in the source or in anything stored, so nothing was done. "
            + (
                "One that differs only in case, padding or zeros is: give it as the source has it."
                if has_twins
                else "Check the spelling. To keep it out should it ever come, add --unknown."
            )
        )
    whom = "this customer" if len(ids) == 1 else f"these {len(ids):,} customers"
    effects = [
        f"{whom} will be deleted from {sum(rows):,} rows of tables and {len(files):,} files, and "
        "left out of every later run. That cannot be undone"
    ][: len(ids)]
    readable, lost = forgotten.by_key()
    # Whoever still has rows was never erased, and so is not one of those to be given again.
    again = without(new, ids.filter(np.array(rows) > 0))
    missing = max(lost - readable - len(again), 0)
    if missing and len(again) < len(new) and not no_more:
        raise UsageError(
            f"The key of {lost:,} earlier erasures is lost, and this is a new one. Restore "
            "forget.key, or give the earlier ids again first; --no-more gives up on them."
        )
    if lost:
        effects.append(
            f"the key of {lost:,} earlier erasures is lost, and these ids are taken to be theirs. "
            + ("A new key replaces it" if not missing else f"{missing:,} are still to be given")
            + (", and can be listed again" if no_more else ", or add --no-more") * bool(missing)
        )
    return Erasure(
        ids=ids, in_any_spelling=not has_twins, replaces_key=no_more or not missing, effects=effects
    )


def forget(workspace: Workspace, plan: Erasure) -> None:
    store = workspace.store
    with with_no_run(store):
        # First, so that the next command finishes what is cut short.
        store.forgotten.add(plan.ids, in_any_spelling=plan.in_any_spelling)
        for customer in plan.ids.to_pylist():
            store.publisher.erase(customer)
        edited = erase_files(workspace, store.forgotten.among)
        store.forgotten.settle(drop_lost=plan.replaces_key)
        output = store.tables.database
        if output.is_sqlite and output is not workspace.source:
            with output.reading() as connection:
                connection.exec_driver_sql("VACUUM")  # or the file would keep the deleted bytes
    log.info("Forgotten: %s in all, of whom nothing is stored", f"{store.forgotten.by_key()[0]:,}")
    if edited:
        raise ChurnError(f"{edited} All else is done.")


def _not_in_the_source(workspace: Workspace, ids: pa.ChunkedArray) -> pa.ChunkedArray:
    id_type = workspace.settings.source.id_type
    for table, name, _ in source_tables(workspace.source, workspace.settings):
        for part in table.parts([name]) if len(ids) and name in table.columns else ():
            ids = without(ids, within(conform_ids(part[0], id_type, name), ids))
    return ids
