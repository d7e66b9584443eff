"""What ``floor`` returns."""

from dataclasses import dataclass, fields
from typing import Any

from comparisons.grading.score import EXACT, LOWER_BOUND
from inference.support.display import Summarised
from klcontrol.policies.protocol import TrajectoryDistribution

BIASED_HIGH, BEST_FOUND, LOOSE = "estimate, biased high", "best found", "best found, may be loose"


@dataclass(frozen=True, repr=False)
class Floor(Summarised):
    """The policy of a class that has the least KL in one ``direction``, or the least found.

    Attributes
    ----------
    kl, kl_se
        The floor: the policy's KL in that direction, in nats. Every ``*_se`` is a standard error,
        0.0 when nothing was sampled.
    kind
        What ``kl`` is to the class. ``"exact"``: no policy of it has less. ``"estimate"``: an
        unbiased one of that. ``"estimate, biased high"``: the policy was fitted to a sample.
        ``"best found"``: the class may hold a better policy. ``"best found, may be loose"``: the
        search was sampled, partial or cut short, so take it only as an upper bound.
    certain
        Whether ``kind`` is ``"exact"``.
    forward_kl, reverse_kl
        Both scores of the policy. The one in the other direction bounds nothing.
    forward_kl_kind, reverse_kl_kind
        How each was scored: ``"exact"`` or ``"estimate"``. An estimate is a ``"lower bound"``
        where a forbidden step that was never drawn could make it infinite.
    expected_cost
        C(p) of the policy, which is p*'s cost plus λ ``reverse_kl``.
    in_sample_kl
        For a policy fitted to a sample, its forward KL on that sample. This is biased low and
        ``kl`` is biased high, so the floor lies between them, up to their errors. Else None.
    samples
        The trajectories behind each sampled score, or 0.
    """

    policy_class: str
    forward_kl: float
    reverse_kl: float
    policy: TrajectoryDistribution
    direction: str
    kind: str
    forward_kl_se: float
    forward_kl_kind: str
    reverse_kl_se: float
    reverse_kl_kind: str
    expected_cost: float
    expected_cost_se: float
    in_sample_kl: float | None
    in_sample_kl_se: float | None
    samples: int
    note: str

    @property
    def kl(self) -> float:
        return self.forward_kl if self.direction == "forward" else self.reverse_kl

    @property
    def kl_se(self) -> float:
        return self.forward_kl_se if self.direction == "forward" else self.reverse_kl_se

    @property
    def certain(self) -> bool:
        return self.kind == EXACT

    def summary(self) -> dict[str, Any]:
        names = [field.name for field in fields(self) if field.name != "policy"]
        return {name: getattr(self, name) for name in (*names, "kl", "kl_se", "certain")}

    def _title(self) -> str:
        sampled = f"; from {self.samples:,} trajectories" if self.samples else ""
        return f"Floor of the {self.direction} KL ({self.kind}{sampled})"

    def _rows(self) -> dict[str, str]:
        rows, own = {"policy_class": self.policy_class}, f"{self.direction}_kl"
        other = "reverse_kl" if self.direction == "forward" else "forward_kl"
        for name in (own, "in_sample_kl", other, "expected_cost"):
            if (value := getattr(self, name)) is not None:
                se = getattr(self, f"{name}_se")
                rows[name] = f"{value:.6g} ± {se:.2g}" if se else f"{value:.6g}"
        if self.reverse_kl_kind == LOWER_BOUND:
            for name in ("reverse_kl", "expected_cost"):
                rows[name] += ", or infinite by a forbidden step too rare to be drawn"
        rows[own] += "" if self.certain else f" ({self.kind})"
        rows[other] += " (of this policy; no floor)"
        if self.in_sample_kl is not None:
            rows["in_sample_kl"] += " (biased low)"
        return rows | ({"note": self.note} if self.note else {})
