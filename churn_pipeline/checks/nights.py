"""Judging a night against the last sound one, customer by customer."""

from dataclasses import dataclass, replace

from churn_pipeline.checks.findings import ROW_COUNT
from churn_pipeline.domain.finding import BACK_AS_BEFORE, REPAIR_ONLY, WAVE, Finding
from churn_pipeline.domain.rhythm import REMEMBERED_DAYS, Move, Movement, has_rhythm, most_moves
from churn_pipeline.history.moves import Moves, within
from churn_pipeline.history.tonight import CREDIBLE_AFTER, SUBJECTS, Tonight
from churn_pipeline.store.runs import Run

_LASTING = 0.8  # of a blocked night's count: while that many are still moved, nothing is mended
_FEW_RETURNS = 20
_MOST_TRIED = 3  # earlier states
_UNDOES = {
    Move.RETURNED: Move.LEFT,
    Move.LEFT: Move.RETURNED,
    Move.VANISHED: Move.ARRIVED,
    Move.ARRIVED: Move.VANISHED,
}


@dataclass(frozen=True)
class NightVerdict:
    findings: list[Finding]
    movement: Movement | None = None

    @property
    def is_back_as_before(self) -> bool:
        return any(finding.rule == BACK_AS_BEFORE for finding in self.findings)


def judge_night(tonight: Tonight) -> NightVerdict:
    if (moves := tonight.moves) is None:
        return NightVerdict(_other_ids(tonight))
    movement, past = tonight.movement(moves), {move: tonight.rhythm(move) for move in SUBJECTS}
    limits = {
        move: min([most_moves(move, movement, past[move]), *_lasting(tonight, move)])
        for move in SUBJECTS
    }
    excessive = [move for move, limit in limits.items() if movement.counts[move] > limit]
    if verdict := _back_as_before(tonight, moves, movement, limits, excessive):
        return verdict
    if finding := _beyond_accepting(tonight, moves, movement):
        return NightVerdict([finding], movement)
    since = f"since {tonight.before.manifest.as_of}" if tonight.before else "on the newest date"
    whose = {True: "this workspace's rhythm allows", False: "the limit is"}
    return NightVerdict(
        [
            Finding(
                subject=SUBJECTS[move],
                rule=WAVE,
                detail=f"{_in_words(move, movement, since)}; "
                f"{whose[has_rhythm(past[move])]} {limits[move]:,}",
                critical=True,
            )
            for move in excessive
        ]
        or _many_returns(moves, limits[Move.RETURNED]),
        movement,
    )


def _many_returns(moves: Moves, limit: int) -> list[Finding]:
    if (count := len(moves.doubtful)) <= max(limit / 2, _FEW_RETURNS):
        return []
    detail = (
        f"{count:,} known leavers have lost their mark or come back, and stay off the list for "
        f"{CREDIBLE_AFTER.days} days. Repair the source or, if they are really back, `churn accept`"
    )
    return [Finding(subject=SUBJECTS[Move.RETURNED], rule=WAVE, detail=detail, critical=False)]


def _other_ids(tonight: Tonight) -> list[Finding]:
    """Return a finding if `source.id` now names a column with other values than the last one's."""
    today, last = tonight.history.snapshot, next(tonight.archive.validated(), None)
    if last is None or last.manifest.id == today.manifest.id:
        return []
    was, is_confirmed = (
        last.part(0, [last.manifest.id])[0],
        any(run.run_number > (last.run_number or 0) for run, _ in tonight.confirmed),
    )
    if is_confirmed or len(within(was, today.read([today.manifest.id])[0])) > len(was) / 2:
        return []
    detail = f"most ids of {last.manifest.id}, which was source.id, are not in {today.manifest.id}"
    return [Finding(subject=SUBJECTS[Move.VANISHED], rule=WAVE, detail=detail, critical=True)]


def _lasting(tonight: Tonight, move: Move) -> list[int]:
    """Return the limits that the nights blocked since the last sound one have set.

    Without them, the allowance for a longer gap would in the end let any fault through.
    """
    last = tonight.before.run_number or 0 if tonight.before else 0
    last = max([last, *(run.run_number for run, known in tonight.confirmed if known == move)])
    return [
        int(_LASTING * run.movement[move])
        for run in tonight.runs
        if not run.validated
        and last < run.run_number != tonight.history.snapshot.run_number
        and run.movement
        if any((f["subject"], f["rule"]) == (SUBJECTS[move], WAVE) for f in run.findings or ())
    ][-1:]


def _in_words(move: Move, movement: Movement, since: str) -> str:
    count, base = f"{movement.counts[move]:,}", f"{movement.base(move):,}"
    arrived = movement.counts[Move.ARRIVED]
    if move == Move.RETURNED:
        return f"{count} of {base} known leavers have lost their mark or come back {since}"
    what = "have left" if move == Move.LEFT else "are missing, with no mark of leaving,"
    is_turnover = move == Move.VANISHED and arrived > movement.counts[move] / 2
    ids = f" ({arrived:,} ids are new: have the ids changed?)" * is_turnover
    return f"{count} of {base} current customers {what} {since}{ids}"


def _beyond_accepting(tonight: Tonight, moves: Moves, movement: Movement) -> Finding | None:
    manifest = tonight.history.snapshot.manifest
    if (respelled := len(tonight.respelled)) > max(5, moves.current / 1000):
        subject = manifest.id
        detail = (
            f"{respelled:,} ids have changed their case, padding or leading zeros, so erasures and "
            "the control group would no longer hold. Spell them as before in source.query"
        )
    elif min(movement.share(Move.LEFT), movement.share(Move.RETURNED)) > 0.5:
        subject = manifest.label
        detail = (
            "most leavers and most other customers have traded places. If its coding has really "
            "changed, change source.positive in churn.toml"
        )
    else:
        return None
    return Finding(subject=subject, rule=REPAIR_ONLY, detail=detail, critical=True)


def _back_as_before(
    tonight: Tonight,
    moves: Moves,
    movement: Movement,
    limits: dict[Move, int],
    excessive: list[Move],
) -> NightVerdict | None:
    """Return a verdict if tonight undoes what an earlier night did, as a repair does."""
    waves = {(run.run_id, move) for run, move in tonight.confirmed}

    def undoing(run: Run) -> list[Move]:
        # Newcomers who vanish are a load that was cut short, unless they came in unusual numbers.
        was_doubted = any(finding["subject"] == ROW_COUNT for finding in run.findings or ())
        return [
            move
            for move, undone in _UNDOES.items()
            if run.movement
            if (run.run_id, undone) in waves or (run.validated and move in excessive)
            if move != Move.VANISHED or was_doubted
            if run.movement[undone] / 2 <= movement.counts[move] <= 3 * run.movement[undone] > 0
        ]

    last = tonight.before.run_number or 0 if tonight.before else 0
    suspects = [
        run
        for run in tonight.runs
        if run.run_number <= last
        and (movement.on - run.as_of).days <= REMEMBERED_DAYS
        and undoing(run)
    ]
    for run in suspects[:_MOST_TRIED]:
        earlier = tonight.archive.last_sound(tonight.history.snapshot, before_run=run.run_number)
        if not (tonight.before and earlier and (since_then := tonight.moves_since(earlier))):
            continue
        counts = {move: len(within(ids, since_then.ids[move])) for move, ids in moves.ids.items()}
        is_undone = all(counts[move] <= movement.counts[move] / 2 for move in undoing(run))
        if is_undone and all(counts[move] <= limits[move] for move in excessive):
            command = f"churn retract --from {run.as_of} --to {tonight.before.manifest.as_of}"
            detail = (
                f"are back as they were before {run.as_of}. If the nights since then were wrong, "
                f"`{command}` takes them out of the history and bars the models "
                "that learned from them"
            )
            finding = Finding(
                subject="customers", rule=BACK_AS_BEFORE, detail=detail, critical=False
            )
            return NightVerdict([finding], replace(movement, counts=counts))
    return None
