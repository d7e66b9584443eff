"""A comparison's rows summed up over seeds, with every inexact number marked."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from comparisons.grading.reference import BY_EXACT, BY_MONTE_CARLO
from comparisons.grading.score import BOUNDS, LOWER_BOUND, vouched_for
from comparisons.text import number
from klcontrol.solvers.table import compared_solvers, is_exact

MARKS = {
    "~": "~ estimated from samples (standard errors are in results.csv)",
    "≥": "≥ only a lower bound: rare moves may carry more",
    "…": "… bounds, since the reference did not converge",
    "†": "† the solver did not converge",
}
_ROUNDING = 1e-8  # a KL below this is shown as 0


def few_lams(lams: Sequence[float]) -> list[float]:
    """Pick up to four values of λ that span the range."""
    ordered, last = sorted(lams), len(lams) - 1
    return ordered if last < 4 else [ordered[k] for k in (0, last // 4, last // 2, last)]


def count_range(counts: Iterable[int]) -> str:
    """Write counts that may differ: "10", or "2 to 10"."""
    ordered = sorted(counts)
    return " to ".join(f"{count:,}" for count in sorted({ordered[0], ordered[-1]}))


def summary_table(table: pd.DataFrame, lams: Sequence[float]) -> pd.DataFrame:
    """Return, as text, each method's means over seeds at these λ."""
    groups = dict(iter(table[table["lam"].isin(lams)].groupby(["lam", "method"])))
    rows = [
        _summary(groups[lam, method]) | {"λ": f"{lam:g}"}
        for lam in sorted(lams)
        for method in table["method"].unique()
        if (lam, method) in groups
    ]
    columns = ["λ", "method", "regime", "reverse KL", "forward KL", "cost", "P(stag)", "seconds"]
    summary = pd.DataFrame(rows, columns=columns)
    optional = {"regime": "regime", "P(stag)": "stag_probability"}
    return summary.drop(columns=[name for name, of in optional.items() if table[of].isna().all()])


def legend(summary: pd.DataFrame) -> list[str]:
    """Explain the marks that a summary table uses."""
    cells = "".join(summary.drop(columns="method").to_numpy().ravel())
    cells += "†" if summary["method"].str.endswith(" †").any() else ""
    return [meaning for mark, meaning in MARKS.items() if mark in cells]


def approximations(table: pd.DataFrame) -> list[str]:
    """Say what the reference is, and which solvers in the table only approximate p*."""
    lines, kinds = [], {*table["reference"]}
    if BY_EXACT in kinds:
        lines.append("Reference: the exact p*.")
    if BY_MONTE_CARLO in kinds:
        error = (table["optimal_cost_se"] / table["lam"]).max()
        size = (
            ""
            if np.isnan(error)
            else f" Its standard error, at most {number(error, 2)} nats, is part of each KL's."
        )
        lines.append(f"Reference: a Monte Carlo estimate of p*.{size}")
    names = [m for m in table["method"].unique() if m in compared_solvers() and not _is_optimum(m)]
    meaning = "Each row scores the policy that the solver gives, and not the solver's own log Z."
    return lines + [f"Approximate: {', '.join(names)}. {meaning}"] * bool(names)


def _is_optimum(method: str) -> bool:
    return is_exact(method) or method == BY_MONTE_CARLO


def _summary(rows: pd.DataFrame) -> dict[str, str]:
    def mean(column: str) -> str:
        value = float(np.mean(vouched_for(rows, column).to_numpy()))
        if np.isnan(value):
            return number(None)
        kinds = set(rows.get(f"{column}_kind", ()))
        if BOUNDS in kinds and np.isfinite(value):
            upper = rows[f"{column}_upper"].fillna(rows[column]).mean()
            return f"{number(value)}…{number(np.inf if LOWER_BOUND in kinds else upper)}"
        sampled = "estimate" in kinds if kinds else (rows[f"{column}_se"] != 0).any()
        # Against Monte Carlo no score is exact as a whole, but its cost may be.
        sampled = sampled or not (
            kinds or (rows["exact"] | (rows["reference"] == BY_MONTE_CARLO)).all()
        )
        mark = "≥" if LOWER_BOUND in kinds else "~" if sampled else ""
        return mark + number(0.0 if kinds and abs(value) < _ROUNDING else value)

    seconds = rows["seconds"].mean()
    shares = rows["regime"].value_counts(normalize=True)
    regime = "" if shares.empty else str(shares.index[0])
    return {
        "method": _marked_name(rows),
        "regime": regime + (f" {shares.iloc[0]:.0%}" if len(shares) > 1 else ""),
        "reverse KL": mean("reverse_kl"),
        "forward KL": mean("forward_kl"),
        "cost": mean("expected_cost"),
        "P(stag)": mean("stag_probability"),
        "seconds": "<0.001" if seconds < 0.001 else number(seconds, 2),
    }


def regime_shares(table: pd.DataFrame) -> pd.DataFrame:
    """Return, as text, each method's regimes where p* is in each of its own. Needs p*'s rows."""
    exact = table["method"].map(is_exact)
    if not exact.any():
        exact = table["method"] == BY_MONTE_CARLO
    best = table[exact & table["converged"].fillna(True)].groupby("lam")["regime"].first().dropna()
    rows = []
    for _, runs in table[~exact].groupby("method", sort=False):
        row = {"method": _marked_name(runs)}
        for regime, lams in best.groupby(best, sort=False):
            shares = runs[runs["lam"].isin(lams.index)]["regime"].value_counts(normalize=True)
            found = ", ".join(f"{label} {share:.0%}" for label, share in shares.items())
            row[f"where p* is {regime}"] = found
        rows.append(row)
    return pd.DataFrame(rows if len(best) else [])


def _marked_name(rows: pd.DataFrame) -> str:
    return str(rows["method"].iloc[0]) + ("" if rows["converged"].all() else " †")
