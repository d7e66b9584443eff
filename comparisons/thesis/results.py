"""The tables that a reproduction's rows come to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from comparisons.thesis.design import RATE_FACTORS, Arm, Design
from comparisons.thesis.tasks import Row, match_labels


@dataclass(frozen=True, eq=False)
class Results:
    """All that a reproduction measured.

    Attributes
    ----------
    policies
        A row for each trained policy, with ``optimal_regime``, the regime of p* at its λ.
    optimum
        p* by control, cost and λ, with the floor of that control's features.
    matches
        A row for each match of the tournament.
    curves
        A row for each iteration of the learning curves that were kept.
    flips
        By cost, the λ at which p* changes regime.
    """

    design: Design
    policies: pd.DataFrame
    optimum: pd.DataFrame
    matches: pd.DataFrame
    curves: pd.DataFrame
    flips: dict[str, float | None]

    @cached_property
    def rates(self) -> dict[tuple[str, str], float]:
        """The run's own learning rates, by method and control. Its rows say what they were."""
        own = where(self.policies, study="thesis").to_dict("records")
        return {(row["method"], row["control"]): row["learning_rate"] for row in own}

    def by_rate_factor(self, table: pd.DataFrame) -> dict[float, pd.DataFrame]:
        """Split the rows of the thesis's learners by their multiple of the run's own rate."""
        table, rates = table[table["study"].isin(["thesis", "rate"])], self.rates
        own = [rates[learner] for learner in zip(table["method"], table["control"], strict=True)]
        factors = table["learning_rate"] / own
        return {f: table[np.isclose(factors, f)] for f in sorted((1.0, *RATE_FACTORS))}

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables to save, by file name."""
        policies = self.policies.drop(columns="theta")
        own = policies["study"] == "thesis"
        return {
            "results.csv": policies[own].drop(columns="study"),
            "beyond.csv": policies[~own],
            "optimum.csv": self.optimum.drop(columns="study"),
            "tournament.csv": self.matches,
        }


def where(table: pd.DataFrame, **values: Any) -> pd.DataFrame:
    """Return the rows with these values in these columns."""
    for column, value in values.items():
        table = table[table[column] == value]
    return table


def gathered(design: Design, rows: Sequence[Row], matches: Sequence[Row]) -> Results:
    """Sort the rows of the two sweeps into tables."""
    trained = [row for row in rows if "seed" in row]
    optimum = pd.DataFrame([row for row in rows if row["study"] == "optimum"])
    best = optimum[["control", "cost", "lam", "regime"]].rename(
        columns={"regime": "optimal_regime"}
    )
    policies = pd.DataFrame(trained).drop(columns=["history", "match"], errors="ignore").merge(best)
    played = [*matches, *(match_labels(row) | row["match"] for row in trained if "match" in row)]
    curves = [
        pd.DataFrame(match_labels(row) | row["history"]).assign(iteration=lambda f: f.index + 1)
        for row in trained
        if "history" in row
    ]
    order = [*Arm._fields, "lam", "seed"]
    return Results(
        design,
        policies.sort_values(order, ignore_index=True),
        optimum,
        pd.DataFrame(played).sort_values(order, ignore_index=True),
        pd.concat(curves, ignore_index=True),
        {row["cost"]: row["label_flip"] for row in rows if row["study"] == "transition"},
    )
