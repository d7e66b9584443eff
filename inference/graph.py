"""Factor graphs over discrete variables, with dense and sparse factors in the log domain."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from inference.packed import Packed
from inference.support.arrays import Floats, Ints, checked_count, log_of, offsets, read_only
from inference.support.errors import check_limit
from inference.support.inputs import as_array, as_dict, as_floats, as_label, is_labelled, listed

Evidence: TypeAlias = Mapping[Any, Any]
MAX_DENSE_ENTRIES = 2**28
MAX_LOG_WEIGHT = 1e8  # rounding a sum of this size moves a probability by 1e-8


@dataclass(frozen=True, eq=False)
class Factor:
    """One factor. A dense one has an axis per variable of ``scope``.

    A sparse one lists its assignments in ``entries`` (entry, variable), one log weight each;
    every other assignment has weight zero.
    """

    scope: tuple[Hashable, ...]
    shape: tuple[int, ...]
    log_weights: Floats
    entries: Ints | None = None

    def dense(self) -> Floats:
        """Return the log weights as a full table."""
        return self.spread(self.log_weights, -np.inf)

    def spread(self, values: Floats, elsewhere: float) -> Floats:
        """Lay one value per stored weight out as a full table."""
        if self.entries is None:
            return values.reshape(self.shape)
        check_limit(f"the full table on {self.scope}", math.prod(self.shape), MAX_DENSE_ENTRIES)
        table = np.full(self.shape, elsewhere)
        table[tuple(self.entries.T)] = values
        return table


class FactorGraph:
    """A product of non-negative factors over discrete variables.

    Parameters
    ----------
    variables
        Each variable's name, with its number of states or their names.

    Examples
    --------
    >>> graph = FactorGraph({"rain": ["no", "yes"], "wet": 2})
    >>> graph.add_factor(["rain", "wet"], [[9, 1], [1, 4]])
    0
    """

    def __init__(self, variables: Mapping[Any, int | Iterable[Hashable]] | None = None) -> None:
        self._evidence: dict[Any, Any] = {}
        self._index: dict[Hashable, int] = {}
        self._states: list[Sequence[Hashable]] = []
        self._factors = []
        for name, states in as_dict("variables", variables).items():
            self.add_variable(name, states)

    @classmethod
    def from_packed(
        cls, packed: Packed, variables: Mapping[Any, int | Iterable[Hashable]] | None = None
    ) -> "FactorGraph":
        """Wrap flat arrays, unchecked. Variables are 0, 1, ... unless ``variables`` names them."""
        graph = cls(variables)
        if variables is None:
            graph._states = [range(count) for count in packed.cardinalities.tolist()]
            graph._index = {number: number for number in range(len(graph._states))}
        del graph._factors  # unpacked on first use: solvers never need them
        graph.packed = packed
        return graph

    @cached_property
    def _factors(self) -> list[Factor]:
        names, packed = self.variables, self.packed
        factors = []
        for f in range(packed.n_factors):
            scope = packed.scope(f)
            shape = tuple(packed.cardinalities[scope].tolist())
            weights = read_only(packed.log_weights[packed.weights_of(f)])
            entries = read_only(packed.entries(f)) if packed.sparse[f] else None
            if entries is None:
                weights = weights.reshape(shape)
            factors.append(Factor(tuple(names[v] for v in scope), shape, weights, entries))
        return factors

    @property
    def evidence(self) -> dict[Any, Any]:
        """Observed states that every solver applies, as ``{variable: state}``."""
        return self._evidence

    @evidence.setter
    def evidence(self, evidence: Evidence | None) -> None:
        self._evidence = as_dict("evidence", evidence)

    @property
    def variables(self) -> list[Hashable]:
        """The variables' names, in the order they were added."""
        return list(self._index)

    @property
    def factors(self) -> list[Factor]:
        """The factors, in the order they were added. Equal ones are all kept."""
        return list(self._factors)

    def factor(self, number: int) -> Factor:
        """Return one factor."""
        return self._factors[number]

    def copy(self) -> "FactorGraph":
        """Return a graph that later changes to this one do not reach."""
        twin = FactorGraph.from_packed(self.packed, {})
        twin._index, twin._states = dict(self._index), list(self._states)
        twin.evidence = self.evidence
        return twin

    def index(self, variable: Hashable) -> int:
        """Return a variable's position in ``variables``."""
        try:
            return self._index[variable]
        except (KeyError, TypeError):
            raise ValueError(f"the graph has no variable {variable!r}") from None

    def states(self, variable: Hashable) -> Sequence[Hashable]:
        """Return a variable's states: their names, or a ``range``."""
        return self._states[self.index(variable)]

    def add_variable(self, name: Hashable, states: int | Iterable[Hashable]) -> None:
        """Add a variable with that many states, or with those named states."""
        if name in self._index:
            raise ValueError(f"the graph already has a variable {name!r}")
        named: Sequence[Hashable]
        if not isinstance(states, int) and np.iterable(states):
            named = tuple(map(as_label, listed(f"the states of variable {name!r}", states)))
            hashable = all(isinstance(state, Hashable) for state in named)
            if not named or not hashable or len(set(named)) < len(named):
                raise ValueError(f"variable {name!r} needs distinct states, got {named}")
        else:
            named = range(checked_count(f"the number of states of variable {name!r}", states))
        self._unpack()
        self._index[name] = len(self._states)
        self._states.append(named)

    def add_factor(
        self,
        scope: Iterable[Hashable],
        weights: ArrayLike,
        *,
        log: bool = False,
        entries: ArrayLike | None = None,
    ) -> int:
        """Add a factor and return its number.

        Parameters
        ----------
        scope
            The factor's variables.
        weights
            A table with one axis per variable, or flat with the last variable changing fastest.
            A Series or DataFrame is read by its labels, which are the states.
        log
            Whether ``weights`` are logarithms.
        entries
            Makes the factor sparse: one row of state numbers for each weight.
        """
        scope = tuple(scope if isinstance(scope, str) else map(as_label, listed("scope", scope)))
        axes = [self.states(variable) for variable in scope]
        shape = tuple(map(len, axes))
        if len(set(scope)) < len(scope):
            raise ValueError(f"the factor on {scope} names a variable twice")
        rows = None if entries is None else _checked_entries(entries, scope, shape)
        if rows is not None:
            axes = [list(entries.index) if is_labelled(entries) else range(len(rows))]
        values = _as_weights(weights, scope, axes, log)
        if not (values <= MAX_LOG_WEIGHT if log else (values >= 0) & (values < np.inf)).all():
            wanted = (
                f"log weights up to {MAX_LOG_WEIGHT:g}" if log else "finite weights of at least 0"
            )
            raise ValueError(f"the factor on {scope} needs {wanted}, and no NaN")
        wanted_shape = shape if rows is None else (len(rows),)
        if values.shape not in (wanted_shape, (math.prod(wanted_shape),)):
            raise ValueError(
                f"the factor on {scope} needs weights of shape {wanted_shape}, got {values.shape}"
            )
        values = (values if log else log_of(values)).reshape(wanted_shape)
        self._unpack().append(Factor(scope, shape, read_only(values), rows))
        return len(self._factors) - 1

    def _unpack(self) -> list[Factor]:
        """Return the factors for a change, which outdates the flat arrays."""
        factors = self._factors
        self.__dict__.pop("packed", None)
        return factors

    @cached_property
    def packed(self) -> Packed:
        """The graph as flat arrays, which is what the solvers read."""
        factors = self._factors
        rows = [np.empty(0, np.int32) if f.entries is None else f.entries for f in factors]
        return Packed(
            cardinalities=np.array([len(states) for states in self._states], np.int64),
            scope_start=offsets([len(f.scope) for f in factors]),
            scopes=np.array([self._index[v] for f in factors for v in f.scope], np.int64),
            weight_start=offsets([f.log_weights.size for f in factors]),
            log_weights=np.concatenate([[], *(f.log_weights.ravel() for f in factors)]),
            sparse=np.array([f.entries is not None for f in factors], np.bool_),
            entry_start=offsets([entries.size for entries in rows]),
            entry_states=np.concatenate([np.empty(0, np.int32), *(e.ravel() for e in rows)]),
        )

    def observed(self, evidence: Evidence | None = None) -> Ints:
        """Return each variable's observed state number, or -1. ``evidence`` adds to the graph's."""
        states = np.full(len(self._states), -1, np.int64)
        for variable, state in (*self.evidence.items(), *as_dict("evidence", evidence).items()):
            index, number = self.index(variable), self._state_number(variable, as_label(state))
            if states[index] not in (-1, number):
                raise ValueError(
                    f"the evidence on {variable!r} contradicts the graph's own, "
                    f"{self.evidence[variable]!r}; change graph.evidence instead"
                )
            states[index] = number
        return states

    def _state_number(self, variable: Hashable, state: Hashable) -> int:
        states = self.states(variable)
        try:
            return states.index(state)
        except (ValueError, TypeError):
            shown = f"0 to {len(states) - 1}" if isinstance(states, range) else states
            raise ValueError(
                f"evidence: variable {variable!r} has no state {state!r}; it has {shown}"
            ) from None

    def __repr__(self) -> str:
        observed = f", {len(self.evidence)} observed" if self.evidence else ""
        return (
            f"FactorGraph({len(self._index)} variables, {self.packed.n_factors} factors{observed})"
        )


def _as_weights(
    weights: Any, scope: tuple[Hashable, ...], axes: list[Sequence[Hashable]], log: bool
) -> Floats:
    if log and hasattr(weights, "toarray"):
        raise ValueError(
            "log weights cannot be a sparse matrix, whose gaps may mean 0 or -inf; use entries"
        )
    if is_labelled(weights) and weights.ndim == len(scope) == 2:
        rows, columns = weights.index.name, weights.columns.name
        weights = weights.T if rows == scope[1] or columns == scope[0] else weights
    return as_floats("weights", weights, axes)


def _checked_entries(
    entries: ArrayLike, scope: tuple[Hashable, ...], shape: tuple[int, ...]
) -> Ints:
    rows = as_array("entries", entries, [scope])
    if rows.size == 0:
        rows = np.empty((0, len(scope)), np.int32)
    if not scope or rows.dtype.kind not in "iu" or rows.shape[1:] != (len(scope),):
        raise ValueError(
            f"the factor on {scope} needs entries of whole numbers, one column per variable; "
            f"got {rows.dtype} of shape {rows.shape}"
        )
    if ((rows < 0) | (rows >= shape)).any():
        raise ValueError(f"the factor on {scope} has an entry outside its shape {shape}")
    if len(np.unique(rows, axis=0)) < len(rows):
        raise ValueError(f"the factor on {scope} lists an entry twice")
    return read_only(rows.astype(np.int32))
