"""An array of values that says how they were found."""

from typing import Any

import numpy as np

from inference.support.arrays import Floats, read_only


class Values(np.ndarray):
    """A read-only array of values. Arithmetic on it gives plain arrays.

    Attributes
    ----------
    exact
        Whether nothing was sampled.
    se
        Each value's standard error; 0.0 when exact. It follows indexing, and is NaN in any other
        view or copy of sampled values, which might be rearranged.
    samples
        The episodes that were drawn from each state.
    note
        Why the values are only bounds, if they are.
    """

    exact: bool
    samples: int
    note: str
    _se: Floats | None

    def __new__(
        cls, values: Floats, se: Floats | None = None, samples: int = 0, note: str = ""
    ) -> "Values":
        self = read_only(np.asarray(values)).view(cls)
        self.exact, self._se, self.samples, self.note = not samples, se, samples, note
        return self

    def __array_finalize__(self, source: Any) -> None:
        self.samples, self.note = getattr(source, "samples", 0), getattr(source, "note", "")
        self.exact, self._se = not self.samples, None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    @property
    def se(self) -> Floats:
        unknown = 0.0 if self.exact else np.nan
        return np.broadcast_to(unknown if self._se is None else self._se, self.shape)

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        if isinstance(found, Values):
            found._se = self.se[index]
        return found

    def __deepcopy__(self, memo: Any) -> "Values":
        return Values(np.array(self), self._se, self.samples, self.note)

    def __reduce__(self) -> Any:
        return Values, (np.asarray(self), self._se, self.samples, self.note)

    def __repr__(self) -> str:
        values = np.array2string(np.asarray(self), separator=", ", prefix="Values(")
        if self.exact:
            return f"Values({values}, exact)"
        se = np.array2string(self.se, precision=3, separator=", ", prefix="     ± ")
        note = f". {self.note}" if self.note else ""
        return f"Values({values}\n     ± {se},\n       {self.samples:,} episodes each{note})"

    __str__ = __repr__
