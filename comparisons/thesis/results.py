"""The tables that a reproduction's rows come to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from comparisons.thesis.design import QUESTIONS, RATE_FACTORS, Design
from comparisons.thesis.tasks import LABELS, Row, match_labels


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
    answers
        By study, the rows on the open questions. A run of the first release has none.
    """

    design: Design
    policies: pd.DataFrame
    optimum: pd.DataFrame
    matches: pd.DataFrame
    curves: pd.DataFrame
    flips: dict[str, float | None]
    answers: dict[str, pd.DataFrame]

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


def where(table: pd.DataFrame, **values: Any) -> pd.DataFrame:
    """Return the rows with these values in these columns."""
    for column, value in values.items():
        table = table[table[column] == value]
    return table


def saved_tables(finished: Mapping[str, Sequence[Row]]) -> dict[str, pd.DataFrame]:
    """Return the tables to save, by name, with every row that is finished, however few."""
    rows = list(chain.from_iterable(finished.values()))
    policies, optimum, matches = _tables(rows)
    policies = policies.drop(columns="theta", errors="ignore")
    own = policies["study"] == "thesis"
    tables = {
        "results": policies[own].drop(columns="study"),
        "beyond": policies[~own],
        "optimum": optimum.drop(columns="study"),
        "tournament": matches,
        **answer_tables(rows),
    }
    return {name: table.reset_index(drop=True) for name, table in tables.items() if len(table)}


def gathered(design: Design, finished: Mapping[str, Sequence[Row]]) -> Results:
    """Sort the rows of the sweeps into tables. A policy is judged only where p* is known."""
    rows = list(chain.from_iterable(finished.values()))
    policies, optimum, matches = _tables(rows)
    curves = pd.concat(
        pd.DataFrame(match_labels(row) | row["history"]).assign(iteration=lambda f: f.index + 1)
        for row in rows
        if "history" in row
    )
    flips = {row["cost"]: row["label_flip"] for row in rows if row["study"] == "transition"}
    judged = policies.dropna(subset="optimal_regime")
    curves = curves.reset_index(drop=True)
    return Results(design, judged, optimum, matches, curves, flips, answer_tables(rows))


def answer_tables(rows: Sequence[Row]) -> dict[str, pd.DataFrame]:
    """Return a table for each open question with rows, sorted by its columns up to the seed."""
    tables = {}
    for study in QUESTIONS:
        if own := [row for row in rows if row["study"] == study]:
            table = pd.DataFrame(own).drop(columns="study")
            labels = table.loc[:, :"seed"].columns.tolist()
            tables[study] = table.sort_values(labels, ignore_index=True)
    return tables


def _tables(rows: Sequence[Row]) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The trained policies, p*, and the matches."""
    optimum = [row for row in rows if row["study"] == "optimum" and "regime" in row]
    best = {(row["cost"], row["lam"]): row["regime"] for row in optimum}
    trained: list[Row] = [
        row | {"optimal_regime": best.get((row["cost"], row["lam"]))}
        for row in rows
        if "train_rng" in row
    ]
    played = [row for row in rows if "match_won" in row and row["study"] not in QUESTIONS]
    played += [match_labels(row) | row["match"] for row in trained if "match" in row]
    return _in_order(trained), pd.DataFrame(optimum or {"study": []}), _in_order(played)


def _in_order(rows: list[Row]) -> pd.DataFrame:
    table = pd.DataFrame(rows or {"study": []}).drop(columns=["history", "match"], errors="ignore")
    return table.sort_values([name for name in LABELS if name in table], ignore_index=True)
