"""Teaching a small network what the teacher knows. Start TensorFlow first.

The real rows alone would leave the network free to do as it likes between them. So it also learns
from invented ones: a real customer with some values swapped for another's, labelled by the teacher.
A student that lags the teacher on unseen customers gives way to one with a longer course.
"""

from dataclasses import replace

import keras
import numpy as np
from scipy.special import expit

from churn_pipeline.domain.recipes import Recipe
from churn_pipeline.modeling.backend import start_tensorflow
from churn_pipeline.modeling.encoding import Matrix
from churn_pipeline.modeling.examples import Examples
from churn_pipeline.modeling.fitting import Curves, Fit, build, curve_sample, outputs
from churn_pipeline.modeling.metrics import expected_roc_auc
from churn_pipeline.modeling.teacher import Teacher, fit_teacher
from churn_pipeline.modeling.tree_splits import edges_at_splits

COURSES = (1, 4, 10)  # their lengths, as multiples of the first
CAUGHT_UP = 0.003  # in ROC AUC, if customers left just as the teacher says
_WORTH_IT = 0.0015  # the least that a longer course must win, as its finer bins slow every night
_MOST_STEPS_OF_A_COURSE = 52_000
_FINE_BINS = 64
_MOST_SWAPPED = 0.5
_FEWEST_STEPS, _MOST_STEPS = 128, 1280  # in an epoch of the first course
_CELLS_FOR_A_STEP = 1500
_LESSON_CELLS, _MOST_LESSON_CELLS = 2_000_000, 40_000_000
_EXAM_SHARE, _MOST_EXAM_ROWS = 0.05, 4000


def distil(examples: Examples, recipe: Recipe, seed: int) -> Fit:
    teacher = fit_teacher(examples, recipe.imbalance, seed)
    groups = np.random.default_rng(seed).permutation(np.unique(examples.groups))
    share = min(_EXAM_SHARE, _MOST_EXAM_ROWS / len(examples))
    is_examined = np.isin(examples.groups, groups[: int(share * len(groups)) + 1])
    taught, exam = (examples.take(np.flatnonzero(side)) for side in (~is_examined, is_examined))
    chances = expit(teacher.logits(exam.matrix))
    aim = expected_roc_auc(chances, chances, exam.weights)
    steps = examples.matrix.size // _CELLS_FOR_A_STEP // 32 * 32
    steps = int(np.clip(steps, _FEWEST_STEPS, _MOST_STEPS))

    def graduate(length: int) -> Fit:
        student = _teach(taught, teacher, recipe, seed, steps, length)
        answers = outputs(student.network, exam.matrix).mean(axis=1)
        return replace(student, lag=aim - expected_roc_auc(chances, answers, exam.weights))

    best, courses = graduate(COURSES[0]), 1
    for length in COURSES[1:]:
        if best.lag <= CAUGHT_UP or length * steps * recipe.epochs > _MOST_STEPS_OF_A_COURSE:
            break
        student, courses = graduate(length), courses + 1
        if student.lag > best.lag - _WORTH_IT * (courses == 2):
            break
        best = student
    return replace(best, courses=courses)


def _teach(
    examples: Examples, teacher: Teacher, recipe: Recipe, seed: int, steps: int, length: int
) -> Fit:
    total = length * steps * recipe.epochs
    # Smooth curves even out the teacher's noise, so sharp ones wait until those have failed.
    numbers = examples.matrix[:, : examples.layout.numbers]
    edges = edges_at_splits(numbers, teacher.trees, _FINE_BINS) if length > 1 else None
    slowing = keras.optimizers.schedules.CosineDecay(recipe.learning_rate, total)
    network = build(examples, recipe, seed, edges, learning_rate=slowing)
    count = min(total * recipe.batch_size, length * max(16 * len(examples), 150_000))
    rows, targets = _lessons(examples, teacher, count, seed)
    curves = Curves(train=curve_sample(examples))
    network.fit(
        _endless(rows, targets, recipe.batch_size),
        steps_per_epoch=length * steps,
        epochs=recipe.epochs,
        shuffle=False,
        callbacks=[curves],
        verbose=0,
    )
    return Fit(
        network=network,
        unseen=teacher.unseen,
        unseen_logits=teacher.unseen_logits,
        curves=dict(curves.figures),
        teacher=teacher.logits,
    )


def _endless(rows: Matrix, targets: Matrix, batch_size: int) -> object:
    """Return the lessons in batches, over and over, without copying them for each epoch."""
    batches = len(rows) // batch_size
    whole = slice(batches * batch_size)
    stacked = rows[whole].reshape(batches, batch_size, -1), targets[whole].reshape(batches, -1)
    return start_tensorflow().data.Dataset.from_tensor_slices(stacked).repeat()


def _lessons(examples: Examples, teacher: Teacher, wanted: int, seed: int) -> tuple[Matrix, Matrix]:
    random, real = np.random.default_rng(seed), examples.matrix
    count = min(wanted, _MOST_LESSON_CELLS // real.shape[1])
    # Half start from customers at risk, or rare leavers would hardly come up.
    risk = expit(teacher.logits(real))
    chances = examples.weights * (1 + risk / risk.mean())
    starts = random.choice(len(real), count, p=chances / chances.sum())
    rows, targets = real[starts], np.empty(count, np.float32)
    for part in np.array_split(np.arange(count), count * real.shape[1] // _LESSON_CELLS + 1):
        shares = random.uniform(-0.15, _MOST_SWAPPED, (len(part), 1))  # some stay as they are
        swapped = random.random((len(part), real.shape[1]), np.float32) < shares
        rows[part] = np.where(swapped, real[random.integers(0, len(real), len(part))], rows[part])
        targets[part] = expit(teacher.logits(rows[part]))
    return rows, targets
