"""A fitted decision tree, in the table's own names and units."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from churn_pipeline.domain.schema import Kind
from churn_pipeline.lab.comparison import TreeNode
from churn_pipeline.modeling.encoding import Encoder, Feature


def describe_tree(model: Any, encoder: Encoder, classes: list[str]) -> tuple[TreeNode, list[str]]:
    """The tree, and one rule for each leaf, largest first."""
    tree, questions = model.tree_, _questions(encoder)
    leaves: list[tuple[float, str]] = []

    def visit(place: int, path: list[str]) -> TreeNode:
        share = float(tree.n_node_samples[place] / tree.n_node_samples[0])
        purity, children = float(tree.value[place, 0].max()), []
        text = classes[tree.value[place, 0].argmax()]
        if tree.children_left[place] < 0:
            rule = f"If {' and '.join(path) or 'anything'}: {text}"
            leaves.append((share, f"{rule} (right for {purity:.0%}; {share:.1%} of the rows)"))
        else:
            below, text = questions[tree.feature[place]](tree.threshold[place])
            children = [
                visit(tree.children_right[place], [*path, text]),
                visit(tree.children_left[place], [*path, below]),
            ]
        return TreeNode(text=text, share=share, children=children)

    return visit(0, []), [rule for _, rule in sorted(leaves, reverse=True)]


def _questions(encoder: Encoder) -> list[Callable[[float], tuple[str, str]]]:
    """For each column of `one_hot`, what lying below and above a threshold means."""
    numbers = [partial(_of_number, f) for f in encoder.features if f.kind != Kind.CATEGORY]
    codes = [partial(_of_code, f.name, state) for f in encoder.features for state in _states(f)]
    return [*numbers, *codes]


def _states(feature: Feature) -> Iterator[str]:
    if feature.kind == Kind.CATEGORY:
        yield from ["rare", *(category or "missing" for category in feature.categories)]
    elif feature.flags_gaps:
        yield from ["recorded", "missing"]


def _of_code(name: str, state: str, _: float) -> tuple[str, str]:
    return f"{name} is not {state}", f"{name} is {state}"


def _of_number(feature: Feature, threshold: float) -> tuple[str, str]:
    if feature.kind == Kind.BOOLEAN:
        return f"{feature.name} is no", f"{feature.name} is yes"
    value = float(np.interp(threshold, feature.scaled, feature.knots))
    value = float(np.sign(value) * np.expm1(abs(value))) if feature.logged else value
    shown = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    shown += " days ago" if feature.kind == Kind.DATE else ""
    return f"{feature.name} ≤ {shown}", f"{feature.name} > {shown}"
