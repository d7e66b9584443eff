"""A policy's grade against p*, and the parts that each way of scoring hands in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from inference.support.arrays import Floats, Ints
from inference.support.display import Summarised
from klcontrol.model.problem import regime_text

if TYPE_CHECKING:
    import pandas as pd

EXACT, ESTIMATE, LOWER_BOUND, UNAVAILABLE = "exact", "estimate", "lower bound", "unavailable"
BOUNDS = "bounds"
NATS, DISCOUNTED_NATS, NATS_A_STEP = "nats", "discounted nats", "nats a step"


class Measure(NamedTuple):
    """A number, its standard error, which kind of number it is, and any bounds on it."""

    value: float | None
    se: float | None = 0.0
    kind: str = EXACT
    lower: float | None = None
    upper: float | None = None


MISSING = Measure(None, None, UNAVAILABLE)


class Measures(NamedTuple):
    """What each way of scoring finds."""

    reverse_kl: Measure
    forward_kl: Measure
    expected_cost: Measure
    expected_reward: Measure
    control_cost: Measure
    stag_probability: Measure
    samples: int = 0
    notes: tuple[str, ...] = ()


def exact_measures(
    lam: float,
    kls: tuple[float, float] | None,
    reward: float,
    control: float,
    stag: Measure,
    notes: list[str],
) -> Measures:
    """Collect exact values. Rounding can leave a divergence of 0 just below it."""
    control = max(float(control), 0.0)
    reverse, forward = (Measure(max(float(kl), 0.0)) for kl in kls) if kls else (MISSING, MISSING)
    cost = Measure(float(lam * control - reward))
    return Measures(
        reverse, forward, cost, Measure(float(reward)), Measure(control), stag, notes=tuple(notes)
    )


def as_fields(measures: Mapping[str, Measure]) -> dict[str, Any]:
    """Lay measures out as a result's fields: each value, its ``*_se``, a KL's kind and bounds."""
    found: dict[str, Any] = {}
    for name, (value, se, kind, lower, upper) in measures.items():
        found |= {name: value, f"{name}_se": se}
        if name.endswith("_kl"):
            found |= {f"{name}_kind": kind, f"{name}_lower": lower, f"{name}_upper": upper}
    return found


def vouched_for(rows: "pd.DataFrame", column: str) -> "pd.Series[float]":
    """Return a column of scores, with the lower bound wherever it has no estimate to rely on."""
    lower = rows.reindex(columns=[f"{column}_lower"]).iloc[:, 0].astype(float)
    return lower.fillna(rows[column].astype(float))


def kl_unit(rows: "pd.DataFrame") -> str:
    """Return the unit of the KLs in a table of scores."""
    return " or ".join(rows["kl_unit"].dropna().unique()) if "kl_unit" in rows else NATS


def kl_text(result: Any, name: str, digits: int = 6) -> str:
    """Write one KL of a result, with its error or its bounds."""
    parts = ("", "_se", "_kind", "_lower", "_upper")
    value, se, kind, lower, upper = (getattr(result, name + part) for part in parts)
    if kind == BOUNDS:
        return f"between {lower:.{digits}g} and {upper:.{digits}g}"
    if value is None:
        return str(kind)
    text = f"{value:.{digits}g}" + (f" ± {se:.2g}" if se else "")
    if kind == LOWER_BOUND:
        return f"≥ {lower:.{digits}g} (lower bound: rare events may dominate the estimate {text})"
    return text


class Visits(NamedTuple):
    """States at time ``t``, with their share of the visits and their part of one direction's KL."""

    direction: str  # "reverse", which p visits, or "forward", which p* does
    t: int
    states: Ints
    shares: Floats
    divergences: Floats
    paths: Ints | None = None  # (state, time, agent): the way to each, if the policy remembers it


Observer: TypeAlias = Callable[[Visits], None]


@dataclass(frozen=True, repr=False)
class Score(Summarised):
    """How far a policy p is from p*. Each ``*_se`` is a standard error, 0.0 when exact.

    Attributes
    ----------
    reverse_kl, forward_kl
        KL(p‖p*) and KL(p*‖p) over whole joint trajectories, in nats. They can be ``inf``, and
        are None without a reference, or with one that has not converged.
    reverse_kl_kind, forward_kl_kind
        ``"exact"``, ``"estimate"`` or ``"unavailable"``. ``"lower bound"``, if events too rare for
        the sample may carry much of the divergence: rely on ``*_lower``, not on the estimate.
        ``"bounds"``, if the reference has not converged: only ``*_lower`` and ``*_upper``.
    kl_unit
        ``"nats"``. Without a horizon or an exit, ``"discounted nats"`` or ``"nats a step"``, and
        the cost and its parts are discounted or of one step too.
    reference, optimal_cost
        How p* was found, ``"exact"`` or ``"monte-carlo"``, and its cost; or None. A Monte Carlo
        reference's error is part of each KL's.
    expected_cost, expected_reward, control_cost
        C(p) = λ ``control_cost`` − ``expected_reward``, where ``control_cost`` is KL(p‖q).
    stag_probability
        The chance that some stag is caught at T. Like the regime, None outside the stag hunt.
    regime, regime_rule, regime_tie
        The label, how the moves behind it were chosen, and whether a tie decided it. None for a
        distribution that has only whole paths.
    exact, samples
        Whether nothing was sampled, and otherwise how many trajectories were drawn.
    note
        The move behind an infinite KL, or why a number is missing or only a bound.
    """

    reverse_kl: float | None
    reverse_kl_se: float | None
    reverse_kl_kind: str
    reverse_kl_lower: float | None
    reverse_kl_upper: float | None
    forward_kl: float | None
    forward_kl_se: float | None
    forward_kl_kind: str
    forward_kl_lower: float | None
    forward_kl_upper: float | None
    expected_cost: float
    expected_cost_se: float
    expected_reward: float
    expected_reward_se: float
    control_cost: float
    control_cost_se: float
    stag_probability: float | None
    stag_probability_se: float | None
    regime: str | None
    regime_rule: str | None
    regime_tie: bool | None
    kl_unit: str
    reference: str | None
    optimal_cost: float | None
    optimal_cost_se: float | None
    exact: bool
    samples: int
    note: str

    def summary(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _title(self) -> str:
        drawn = [f"from {self.samples:,} trajectories"] * bool(self.samples)
        against = ["against a Monte Carlo reference"] * (self.reference == "monte-carlo")
        return f"Score ({'exact' if self.exact else ', '.join(drawn + against) or 'estimate'})"

    def _rows(self) -> dict[str, str]:
        rows = {}
        for name in (name for name in Measures._fields if hasattr(self, f"{name}_se")):
            value, se = getattr(self, name), getattr(self, f"{name}_se")
            if name.endswith("_kl"):
                rows[name] = kl_text(self, name) + f" {self.kl_unit}" * (self.kl_unit != NATS)
            elif value is not None:
                rows[name] = f"{value:.6g} ± {se:.2g}" if se else f"{value:.6g}"
        if self.regime:
            rows["regime"] = regime_text(self.regime, self.regime_rule, self.regime_tie)
        return rows | ({"note": self.note} if self.note else {})
