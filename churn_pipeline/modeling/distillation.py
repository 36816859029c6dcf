"""Teaching a small network what the teacher knows. Start TensorFlow first.

The real rows alone would leave the network free to do as it likes between them. So it also learns
from invented ones: a real customer with some values swapped for another's, labelled by the teacher.
"""

import keras
import numpy as np
from scipy.special import expit

from churn_pipeline.domain.recipes import Recipe
from churn_pipeline.modeling.backend import start_tensorflow
from churn_pipeline.modeling.encoding import Matrix
from churn_pipeline.modeling.examples import Examples
from churn_pipeline.modeling.fitting import Curves, Fit, build, curve_sample
from churn_pipeline.modeling.teacher import Teacher, fit_teacher

_MOST_SWAPPED = 0.5
_FEWEST_STEPS, _MOST_STEPS = 128, 1280  # in an epoch
_CELLS_FOR_A_STEP = 1500
_LESSON_CELLS, _MOST_LESSON_CELLS = 2_000_000, 40_000_000


def distil(examples: Examples, recipe: Recipe, seed: int) -> Fit:
    teacher = fit_teacher(examples, recipe.imbalance, seed)
    steps = int(
        np.clip(examples.matrix.size // _CELLS_FOR_A_STEP // 32 * 32, _FEWEST_STEPS, _MOST_STEPS)
    )
    slowing = keras.optimizers.schedules.CosineDecay(recipe.learning_rate, steps * recipe.epochs)
    network = build(examples, recipe, seed, learning_rate=slowing)
    rows, targets = _lessons(examples, teacher, steps * recipe.batch_size * recipe.epochs, seed)
    curves = Curves(train=curve_sample(examples))
    network.fit(
        _endless(rows, targets, recipe.batch_size),
        steps_per_epoch=steps,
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
    )


def _endless(rows: Matrix, targets: Matrix, batch_size: int) -> object:
    """The lessons in batches, over and over, without copying them for each epoch."""
    batches = len(rows) // batch_size
    whole = slice(batches * batch_size)
    stacked = rows[whole].reshape(batches, batch_size, -1), targets[whole].reshape(batches, -1)
    return start_tensorflow().data.Dataset.from_tensor_slices(stacked).repeat()


def _lessons(examples: Examples, teacher: Teacher, wanted: int, seed: int) -> tuple[Matrix, Matrix]:
    random, real = np.random.default_rng(seed), examples.matrix
    count = min(wanted, max(16 * len(real), 150_000), _MOST_LESSON_CELLS // real.shape[1])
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
