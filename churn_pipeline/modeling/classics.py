"""The models that a data scientist would fit instead of a network. They are never served."""

from importlib import import_module
from importlib.util import find_spec
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV

from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.recipes import Recipe
from churn_pipeline.modeling.encoding import Layout, Matrix, one_hot
from churn_pipeline.modeling.examples import Examples
from churn_pipeline.modeling.imbalance import rebalance

_CLASSES: dict[str, tuple[str, dict[str, Any]]] = {
    "logistic": ("sklearn.linear_model.LogisticRegression", {"max_iter": 1000}),
    "tree": ("sklearn.tree.DecisionTreeClassifier", {"max_depth": 5}),
    "random_forest": ("sklearn.ensemble.RandomForestClassifier", {"min_samples_leaf": 2}),
    "svc": ("sklearn.svm.SVC", {}),
    "knn": ("sklearn.neighbors.KNeighborsClassifier", {}),
    "gaussian_nb": ("sklearn.naive_bayes.GaussianNB", {}),
    "bernoulli_nb": ("sklearn.naive_bayes.BernoulliNB", {}),
    "sgd": ("sklearn.linear_model.SGDClassifier", {"loss": "log_loss"}),
    "gradient_boosting": ("sklearn.ensemble.GradientBoostingClassifier", {}),
    "mlp": ("sklearn.neural_network.MLPClassifier", {}),
    "xgboost": ("xgboost.XGBClassifier", {"enable_categorical": True}),
    "lightgbm": ("lightgbm.LGBMClassifier", {"verbose": -1, "n_jobs": 0}),  # OpenMP's limit
    "catboost": ("catboost.CatBoostClassifier", {"verbose": 0, "allow_writing_files": False}),
}


def is_installed(recipe: Recipe) -> bool:
    return recipe.is_network or find_spec(_CLASSES[recipe.model][0].partition(".")[0]) is not None


def classic_input(matrix: Matrix, layout: Layout, recipe: Recipe) -> Any:
    """The boosting libraries take categories as they are. The others need a column for each."""
    if not recipe.takes_categories:
        return one_hot(matrix, layout)
    frame = pd.DataFrame(matrix).add_prefix("x")
    for name, size in zip(frame.columns[layout.numbers :], layout.codes, strict=True):
        frame[name] = pd.Categorical(frame[name].astype(int), range(size))
    return frame


def fit_classic(examples: Examples, recipe: Recipe, seed: int) -> Any:
    """A classifier of `classic_input`, with scikit-learn's interface."""
    path, defaults = _CLASSES[recipe.model]
    module, _, name = path.rpartition(".")
    try:
        model = getattr(import_module(module), name)(**defaults | recipe.options)
    except TypeError as error:
        raise UsageError(f"{error}. Correct the recipe's options.") from None
    if "random_state" in signature(type(model)).parameters or recipe.model == "xgboost":
        model.set_params(random_state=seed)
    fitted = rebalance(examples, recipe.imbalance, seed)
    weights = {"sample_weight": fitted.weights} if np.ptp(fitted.weights) else {}
    if weights and "sample_weight" not in signature(model.fit).parameters:
        raise UsageError('It takes no weights. Use imbalance = "smote" or "undersample".')
    if recipe.model == "svc":  # which has no probabilities of its own
        folds = min(3, np.bincount(fitted.classes).min())
        model = CalibratedClassifierCV(model, cv=folds, ensemble=False)
    rows = classic_input(fitted.matrix, fitted.layout, recipe)
    if recipe.model == "catboost":
        model.set_params(cat_features=[*rows.select_dtypes("category")], one_hot_max_size=8)
    return model.fit(rows, fitted.classes, **weights)
