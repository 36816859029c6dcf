"""A recipe says, as data, how a model is built and trained."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from churn_pipeline.domain.errors import suggest

Model = Literal[
    "distilled", "tabm", "dense",
    "logistic", "tree", "random_forest", "svc", "knn", "gaussian_nb", "bernoulli_nb", "sgd",
    "gradient_boosting", "mlp", "xgboost", "lightgbm", "catboost",
]  # fmt: skip
Activation = Literal["relu", "tanh", "sigmoid", "elu", "selu", "gelu", "silu", "linear"]
Rate = Annotated[float, Field(ge=0, lt=1)]

_ANY_MODEL = {"model", "scaling", "clip", "imbalance"}
_ANY_NETWORK = _ANY_MODEL | {
    "layers", "activations", "dropout", "l2", "batch_norm", "optimiser", "learning_rate",
    "batch_size", "epochs", "output_bias",
}  # fmt: skip
_NETWORK_SETTINGS = {
    "distilled": _ANY_NETWORK | {"members"},
    "tabm": _ANY_NETWORK | {"members", "patience", "stop_on"},
    "dense": _ANY_NETWORK | {"softmax", "patience", "stop_on"},
}


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    model: Model
    scaling: Literal["standard", "minmax", "quantile", "log"] = "standard"
    clip: PositiveFloat | None = None
    imbalance: Literal["none", "class_weights", "smote", "undersample"] = "none"
    options: dict[str, bool | int | float | str | list[int]] = {}  # of a comparison model's class

    layers: tuple[PositiveInt, ...] = (64, 32)
    activations: Activation | tuple[Activation, ...] = "relu"
    dropout: Rate | tuple[Rate, ...] = 0
    l2: NonNegativeFloat = 0
    batch_norm: bool = False
    members: PositiveInt = 1
    softmax: bool = False
    output_bias: bool = False
    optimiser: Literal["adam", "adamw", "sgd", "rmsprop"] = "adam"
    learning_rate: PositiveFloat = 1e-3
    batch_size: PositiveInt = 32
    epochs: PositiveInt = 50
    patience: NonNegativeInt = 0  # 0 runs every epoch
    stop_on: Literal["log_loss", "roc_auc", "pr_auc", "recall", "f1", "accuracy"] = "log_loss"

    @property
    def is_network(self) -> bool:
        return self.model in _NETWORK_SETTINGS

    @property
    def takes_categories(self) -> bool:
        return self.model in {"distilled", "tabm", "xgboost", "lightgbm", "catboost"}

    def hidden_layers(self) -> list[dict[str, Any]]:
        def of_layer(setting: Any, place: int) -> Any:
            return setting[place] if isinstance(setting, tuple) else setting

        return [
            {
                "units": units,
                "activation": of_layer(self.activations, place),
                "dropout": of_layer(self.dropout, place),
                "l2": self.l2,
                "batch_norm": self.batch_norm,
            }
            for place, units in enumerate(self.layers)
        ]

    @classmethod
    def written(cls, settings: Any) -> "Recipe":
        """A recipe in `churn.toml` starts from `base`, or if it names no model, the default."""
        if not isinstance(settings, dict):
            raise ValueError("expected a table of settings, under [recipes.NAME]")
        own = dict(settings)
        base = str(own.pop("base", "" if "model" in own else "default"))
        if base and base not in BUILT_IN:
            raise ValueError(f'there is no built-in recipe "{base}". {suggest(base, [*BUILT_IN])}')
        for key in own.keys() - cls.model_fields.keys():
            raise ValueError(f'there is no setting "{key}". {suggest(key, [*cls.model_fields])}')
        return cls(**(BUILT_IN[base].model_dump(exclude_unset=True) if base else {}) | own)

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        allowed = _NETWORK_SETTINGS.get(self.model, _ANY_MODEL | {"options"})
        if idle := sorted(self.model_fields_set - allowed):
            raise ValueError(
                f'{", ".join(idle)} means nothing to model = "{self.model}". Remove it, or start '
                'from another recipe, as with base = "adam_net"'
            )
        for name in ("activations", "dropout"):
            setting = getattr(self, name)
            if isinstance(setting, tuple) and len(setting) != len(self.layers):
                raise ValueError(f"{name} needs one value, or one for each of the layers")
        return self


_TAPERED = {"layers": (64, 32, 16), "imbalance": "smote", "epochs": 100}
_WEIGHTED = {
    "activations": ("relu", "tanh"),
    "dropout": (0.2, 0),
    "l2": 1e-3,
    "batch_size": 64,
    "imbalance": "class_weights",
}
_EMBEDDING = {"scaling": "quantile", "optimiser": "adamw", "output_bias": True, "batch_size": 256}
_DENSE: dict[str, dict[str, Any]] = {
    "sgd_net": {"optimiser": "sgd", "epochs": 100},
    "adam_net": {},
    "adam_dropout": {"layers": (32, 64, 64, 32), "dropout": (0.2, 0, 0.1, 0), "epochs": 100},
    "smote_sgd": _TAPERED | {"layers": (32, 16, 8), "optimiser": "sgd"},
    "smote_adam": _TAPERED,
    "smote_dropout": _TAPERED | {"dropout": (0.2, 0.1, 0)},
    "weighted": _WEIGHTED,
    "weighted_batch_norm": _WEIGHTED | {"batch_norm": True},
    "rare_event": {
        "layers": (16,),
        "dropout": 0.5,
        "batch_size": 2048,
        "epochs": 100,
        "patience": 10,
        "stop_on": "pr_auc",
        "imbalance": "class_weights",
        "output_bias": True,
        "scaling": "log",
        "clip": 5,
    },
    "softmax": {"softmax": True, "epochs": 100, "patience": 10},
}
_WRITTEN: dict[str, dict[str, Any]] = {
    "default": _EMBEDDING | {"model": "distilled", "learning_rate": 0.01, "epochs": 10},
    "tabm": _EMBEDDING
    | {"model": "tabm", "layers": (64, 64), "members": 8, "dropout": 0.1}
    | {"learning_rate": 3e-3, "epochs": 200, "patience": 12},
    **{name: {"model": "dense", **settings} for name, settings in _DENSE.items()},
    **{name: {"model": name} for name in ("logistic", "tree", "random_forest")},
    **{f"svc_{k}": {"model": "svc", "options": {"kernel": k}} for k in ("linear", "poly", "rbf")},
    **{
        name: {"model": name}
        for name in ("knn", "gaussian_nb", "bernoulli_nb", "sgd", "gradient_boosting", "mlp")
    },
    **{name: {"model": name} for name in ("xgboost", "lightgbm", "catboost")},
}
BUILT_IN = {name: Recipe(**settings) for name, settings in _WRITTEN.items()}
GROUPS = {
    "all": [*BUILT_IN],
    "bank_networks": [*_DENSE][:6],
    "classic": [name for name, r in BUILT_IN.items() if not r.is_network or r.softmax],
}
