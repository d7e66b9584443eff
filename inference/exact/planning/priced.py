"""What every plan for an exact answer tells: its price, and whether that is within the limits."""

import math
from typing import Any, ClassVar

from inference.support.display import Summarised
from inference.support.errors import TooLargeError
from inference.support.limits import Limits, format_bytes


class Priced(Summarised):
    """A subclass sets the figures, which are ``inf`` where no plan was found."""

    advice: ClassVar[str]  # what to do instead
    order_name: str
    largest_clique: float
    work: float
    memory: float
    limits: Limits

    @property
    def slices(self) -> int:
        """How many runs log Z is cut into, to stay within the memory limit."""
        return 1

    @property
    def memory_limit(self) -> float:
        """The bytes that the plan may use."""
        return self.limits.memory

    @property
    def work_limit(self) -> float:
        """The work that one pass may take."""
        return self.limits.work

    @property
    def fits(self) -> bool:
        """Whether the plan can be run."""
        return (
            self.work <= self.work_limit and self.work < math.inf and self.limits.fits(self.memory)
        )

    def check_fits(self) -> None:
        """Raise ``TooLargeError``, with the size and some advice, unless the plan fits."""
        if self.fits:
            return
        memory_limit = f"the memory limit is {format_bytes(self.memory_limit)} (memory_limit)"
        work_limit = f"the work limit is {_count(self.work_limit)} terms (work_limit)"
        if self.work == math.inf:
            raise TooLargeError(f"{self._why_unpriced()}; {self.advice}")
        limit = work_limit if self.work > self.work_limit else "a table may have 2^32 entries"
        if self.memory > self.memory_limit:  # either may be the one to raise: slices trade them
            limit = f"{memory_limit} and {work_limit}"
        raise TooLargeError(
            f"the exact solution would need {format_bytes(self.memory)} of memory and "
            f"{_count(self.work)} terms of work (largest clique {_count(self.largest_clique)} "
            f"entries), and {limit}; {self.advice}"
        )

    def _why_unpriced(self) -> str:
        return "the exact solution would need cliques of over 2^50 entries (9 PB)"

    def summary(self) -> dict[str, Any]:
        names = "order_name largest_clique work work_limit memory memory_limit slices fits"
        fields = {name: getattr(self, name) for name in names.split()}
        return fields | {"advice": "" if self.fits else self.advice}

    def _rows(self) -> dict[str, str]:
        memory = format_bytes(self.memory) if self.memory < math.inf else "too much to price"
        return {
            "order": self.order_name,
            "largest clique": f"{_count(self.largest_clique)} entries",
            "work": f"{_count(self.work)} terms a pass (limit {_count(self.work_limit)})",
            "memory": f"{memory} (limit {format_bytes(self.memory_limit)})",
            **({"slices": f"{self.slices:,}"} if self.slices > 1 else {}),
            **({"fits": "yes"} if self.fits else {"fits": "no", "instead": self.advice}),
        }


def _count(count: float) -> str:
    if math.isinf(count):
        return "over 2^50"
    return f"{count:,.0f}" if count < 1e9 else f"{count:.3g}"
