"""Writes scikit_learn.jsonl: datasets, and the trees that scikit-learn fits to them.

Run it with no arguments; it needs numpy and scikit-learn.
"""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import sklearn
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeRegressor

Floats = NDArray[np.float64]

ROWS = 200
UNSEEN_ROWS = 40
# scikit-learn breaks ties at random, so only a tree that many seeds agree on is a fixture.
SEEDS = 20


@dataclass(frozen=True)
class Limits:
    max_depth: int | None = None
    min_samples_leaf: int = 1
    max_leaf_nodes: int | None = None


@dataclass(frozen=True)
class Dataset:
    name: str
    records: Floats
    targets: Floats
    limits: list[Limits]
    weights: Floats | None = None


def datasets(rng: np.random.Generator) -> Iterator[Dataset]:
    def features(count: int) -> Floats:
        # Multiples of 1/64 survive scikit-learn's cast to float32.
        return np.round(rng.uniform(-4, 4, (ROWS, count)) * 64) / 64

    def noisy(signal: Floats, spread: float) -> Floats:
        return np.round(signal + rng.normal(0, spread, ROWS), 5)

    limits = [
        Limits(max_depth=1),
        Limits(max_depth=3, min_samples_leaf=4),
        Limits(min_samples_leaf=10),
        Limits(min_samples_leaf=5, max_leaf_nodes=11),
        Limits(max_depth=4, min_samples_leaf=2, max_leaf_nodes=8),
    ]
    x = features(5)
    yield Dataset(
        "smooth", x, noisy(3 * np.sin(x[:, 0]) + x[:, 1] * x[:, 2], 0.3), limits
    )

    x = features(3)
    weights = rng.integers(0, 9, ROWS) / 4
    yield Dataset("weighted", x, noisy(x[:, 0] ** 2 - x[:, 2], 0.5), limits, weights)

    position, iteration = np.arange(ROWS) % 5, np.arange(ROWS) // 5
    x = np.column_stack([position, iteration, rng.integers(1, 9, ROWS) * 64]).astype(
        np.float64
    )
    leak = np.where((position == 3) & (iteration >= 26), 43242.0, 0.0)
    yield Dataset("late leak", x, noisy(leak, 500), limits)

    x = features(1)
    yield Dataset(
        "one feature", x, noisy(np.abs(x[:, 0]), 1), [Limits(), Limits(max_depth=5)]
    )


def fit(dataset: Dataset, limits: Limits, unseen: Floats, seed: int) -> dict[str, Any]:
    model = DecisionTreeRegressor(random_state=seed, **asdict(limits))
    tree = model.fit(
        dataset.records, dataset.targets, sample_weight=dataset.weights
    ).tree_

    def preorder(node: int) -> Iterator[tuple[int, float, tuple[int, float] | None]]:
        left, right = tree.children_left[node], tree.children_right[node]
        split = (
            (int(tree.feature[node]), float(tree.threshold[node]))
            if left >= 0
            else None
        )
        yield int(tree.n_node_samples[node]), float(tree.value[node].item()), split
        if split:
            yield from preorder(left)
            yield from preorder(right)

    return asdict(limits) | {
        "nodes": list(preorder(0)),
        "importances": model.feature_importances_.tolist(),
        "predictions": model.predict(unseen).tolist(),
    }


def fixture(dataset: Dataset, rng: np.random.Generator) -> dict[str, Any]:
    low, high = dataset.records.min(axis=0), dataset.records.max(axis=0)
    unseen = (
        np.round(rng.uniform(low - 1, high + 1, (UNSEEN_ROWS, len(low))) * 128) / 128
    )
    trees = []
    for limits in dataset.limits:
        fits = [fit(dataset, limits, unseen, seed) for seed in range(SEEDS)]
        if len({tuple(split for _, _, split in each["nodes"]) for each in fits}) > 1:
            raise SystemExit(
                f"{dataset.name} has tied splits under {limits}: change the data"
            )
        trees.append(fits[0])
    return {
        "name": dataset.name,
        "scikit_learn": sklearn.__version__,
        "records": dataset.records.tolist(),
        "targets": dataset.targets.tolist(),
        "weights": None if dataset.weights is None else dataset.weights.tolist(),
        "unseen": unseen.tolist(),
        "trees": trees,
    }


def main() -> None:
    rng = np.random.default_rng(1)
    lines = [
        json.dumps(fixture(each, rng), separators=(",", ":")) for each in datasets(rng)
    ]
    Path(__file__).with_name("scikit_learn.jsonl").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
