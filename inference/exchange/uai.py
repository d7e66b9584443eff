"""Models and evidence in the format of the UAI inference competitions.

A model is ``MARKOV`` or ``BAYES``, the number of variables, their cardinalities, the number of
factors, each factor's scope (its size, then its variables) and each factor's table (its size, then
its weights, with the last variable of the scope changing fastest). Line breaks mean nothing.
In a ``BAYES`` model the last variable of a scope is the child.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from inference.exchange.number_file import NumberFile
from inference.graph import FactorGraph
from inference.packed import Packed
from inference.support.arrays import Floats, Ints, as_doubles, beyond_doubles, offsets, ranges
from inference.support.errors import check_limit
from inference.support.files import atomic_write

MAX_ENTRIES = 10**8
_WEIGHTS_PER_LINE = 1000
# How far from one the probabilities of a child may sum: in full precision, and with two decimals.
_EXACT_SUM, _ROUNDED_SUM = 1e-6, 0.021


def read_uai(path: str | Path, evidence: str | Path | None = None) -> FactorGraph:
    """Read a UAI model. Its variables and their states are 0, 1, ...

    Parameters
    ----------
    path
        The model: at most 250 MB, with at most 10^8 table entries and as many states.
        A Bayesian network saved by pgmpy, whose tables run the other way, is known by its sums.
    evidence
        An evidence file, with or without a leading sample count of 1. It becomes
        ``graph.evidence``, which every solver applies.
    """
    file = NumberFile(path, titles=("MARKOV", "BAYES"))
    n_variables = int(file.take(1, "the number of variables")[0])
    cardinalities = file.take(n_variables, f"the sizes of {n_variables} variables", least=1)
    check_limit(f"states in {path}", cardinalities.sum(dtype=np.float64), MAX_ENTRIES)
    arities, scopes = _read_scopes(file, n_variables)
    scope_start = offsets(arities)
    with np.errstate(over="ignore"):
        products = np.multiply.reduceat(np.append(cardinalities[scopes], 1.0), scope_start)
        sizes = np.where(arities > 0, products[:-1], 1.0)
        check_limit(f"table entries in {path}", sizes.sum(), MAX_ENTRIES)
    sizes = sizes.astype(np.int64)
    packed = Packed(
        cardinalities=cardinalities,
        scope_start=scope_start,
        scopes=scopes,
        weight_start=offsets(sizes),
        log_weights=_read_tables(file, sizes),
        sparse=np.zeros(len(sizes), np.bool_),
        entry_start=np.zeros(len(sizes) + 1, np.int64),
        entry_states=np.empty(0, np.int32),
    )
    if file.title == "BAYES" and _child_is_slowest(path, packed):
        backwards = np.repeat(scope_start[:-1] + scope_start[1:] - 1, arities)
        packed = packed._replace(scopes=scopes[backwards - np.arange(len(scopes))])
    graph = FactorGraph.from_packed(packed)
    if evidence is not None:
        graph.evidence = _read_evidence(NumberFile(evidence), cardinalities)
    return graph


def _read_scopes(file: NumberFile, n_variables: int) -> tuple[Ints, Ints]:
    """Return each factor's number of variables, and all scopes end to end."""
    n_factors = int(file.take(1, "the number of factors")[0])
    numbers, heads = file.numbers, []
    for factor in range(n_factors):
        arity = numbers.item(file.taken) if file.taken < len(numbers) else math.nan
        if not (0 <= arity <= n_variables and arity.is_integer()):
            complaint = f"expected the size of factor {factor}'s scope, from 0 to {n_variables}"
            raise file.error(file.taken, complaint)
        heads.append(file.taken)
        file.taken += int(arity) + 1
    if file.taken > len(numbers):
        raise file.error(file.taken, "expected the rest of the last scope")
    arities = numbers[heads].astype(np.int64)
    places = ranges(np.array(heads, np.int64) + 1, arities)
    scopes = file.whole_at(places, "a variable", most=n_variables - 1)
    pairs = np.repeat(np.arange(n_factors), arities) * n_variables + scopes
    order = pairs.argsort(kind="stable")
    if (repeats := order[1:][np.diff(pairs[order]) == 0]).size:
        raise file.error(int(places[repeats[0]]), "a scope names each variable once")
    return arities, scopes


def _read_tables(file: NumberFile, sizes: Ints) -> Floats:
    bounds = file.taken + offsets(sizes + 1)
    heads, end = bounds[:-1], int(bounds[-1])
    present = heads[heads < len(file.numbers)]
    if (wrong := np.flatnonzero(file.numbers[present] != sizes[: len(present)])).size:
        factor = wrong[0]
        complaint = f"expected the size of factor {factor}'s table, {sizes[factor]} by its scope"
        raise file.error(int(heads[factor]), complaint)
    if end > len(file.numbers):
        factor = np.searchsorted(bounds, len(file.numbers), side="right") - 1
        raise file.error(end, f"expected {sizes[factor]} weights for factor {factor}")
    if end < len(file.numbers):
        raise file.error(end, f"expected the file to end after its {len(sizes)} tables")
    return file.logarithms(ranges(heads + 1, sizes))


def _child_is_slowest(path: str | Path, packed: Packed) -> bool:
    """Whether the tables are a Bayesian network's only if read against their scopes, as pgmpy's."""
    if not packed.n_factors or not np.diff(packed.scope_start).all():
        return False
    children, sizes = packed.scopes[packed.scope_start[1:] - 1], np.diff(packed.weight_start)
    if np.bincount(children).max() > 1:
        return False
    n_rows = sizes // packed.cardinalities[children]
    first_row, weights = offsets(n_rows)[:-1], np.exp(np.minimum(packed.log_weights, 1.0))

    def errors(row_sums: Floats) -> Floats:
        return np.maximum.reduceat(abs(row_sums - 1), first_row)

    row_start = offsets(np.repeat(packed.cardinalities[children], n_rows))[:-1]
    fastest = errors(np.add.reduceat(weights, row_start))
    if fastest.max() <= _EXACT_SUM:
        return False
    rows = ranges(np.zeros_like(sizes), sizes) % np.repeat(n_rows, sizes)
    slowest = errors(np.bincount(rows + np.repeat(first_row, sizes), weights).astype(np.float64))
    only_slowest = (slowest <= _ROUNDED_SUM) & (fastest > 2 * slowest + _EXACT_SUM)
    if slowest.max() <= _ROUNDED_SUM:
        return bool(fastest.max() > 2 * slowest.max() + _EXACT_SUM)
    if only_slowest.any() and not ((fastest <= _ROUNDED_SUM) & (slowest > _ROUNDED_SUM)).any():
        raise ValueError(
            f"{path}: factor {only_slowest.argmax()}'s table sums to one only with the child "
            f"changing slowest, as pgmpy writes it, but factor {slowest.argmax()}'s does not. "
            "Normalise that one, or change BAYES to MARKOV if the last variable changes fastest"
        )
    return False


def _sample_starts(file: NumberFile) -> list[int]:
    """Where each sample starts, if the numbers can be read as a count of samples and those."""
    numbers, starts, place = file.numbers.tolist(), [], 1
    while place < len(numbers) and numbers[place] >= 0 and numbers[place].is_integer():
        starts.append(place)
        place += 1 + 2 * int(numbers[place])
    return starts if place == len(numbers) and len(starts) == numbers[0] else []


def _read_evidence(file: NumberFile, cardinalities: Ints) -> dict[int, int]:
    if not len(file.numbers):
        return {}
    # Several samples may also read as one. Their lines, or a repeated variable, give them away.
    if len(starts := _sample_starts(file)) > 1:
        named = file.numbers[1::2]
        if all(map(file.opens_line, starts)) or len(set(named)) < len(named):
            raise file.error(0, "this counts several samples, and a file may hold one sample only")
    # Only the count of numbers tells the dialects apart: the older one has one more.
    older = len(file.numbers) % 2 == 0 and file.numbers[0] == 1
    file.taken = int(older)
    count = int(file.take(1, "the number of observed variables")[0])
    if (left := len(file.numbers) - file.taken) != 2 * count:
        complaint = (
            f"{left} numbers follow, so this is not the count of (variable, state) pairs "
            "(a file may hold one sample only)"
        )
        raise file.error(file.taken - 1, complaint)
    places = file.taken + 2 * np.arange(count)
    variables = file.whole_at(places, "a variable", most=len(cardinalities) - 1).tolist()
    states = file.whole_at(places + 1, "a state").tolist()
    evidence: dict[int, int] = {}
    for place, variable, state in zip(places.tolist(), variables, states, strict=True):
        if state >= cardinalities[variable]:
            complaint = f"variable {variable} has the states 0 to {cardinalities[variable] - 1}"
            raise file.error(place + 1, complaint)
        if evidence.setdefault(variable, state) != state:
            complaint = f"variable {variable} is already observed as {evidence[variable]}"
            raise file.error(place + 1, complaint)
    return evidence


def write_uai(graph: FactorGraph, path: str | Path, *, wide: bool = False) -> None:
    """Write a graph as a ``MARKOV`` model, and its evidence, if any, to ``path`` + ``.evid``.

    The format has no names: variables and states are numbered in the graph's order. Older files
    are replaced whole, and an older ``.evid`` is removed if the graph has no evidence.

    Parameters
    ----------
    wide
        Write weights beyond the range of a double, such as ``1e-400``, rather than refuse them.
        ``read_uai`` reads them; most other programs would take them for 0 or inf.
    """
    factors, observed = graph.factors, graph.observed()
    check_limit(f"table entries in {path}", sum(math.prod(f.shape) for f in factors), MAX_ENTRIES)
    if not wide:
        for factor in factors:
            as_doubles(factor.log_weights, factor.scope, "wide=True writes it all the same")
    evidence_path = Path(f"{path}.evid").expanduser()
    pairs = [f"{v} {observed[v]}" for v in np.flatnonzero(observed >= 0)]
    with ExitStack() as files:  # neither file is replaced until both are written
        if pairs:
            evidence = files.enter_context(atomic_write(evidence_path))
            evidence.write(f"{len(pairs)} {' '.join(pairs)}\n".encode())
            evidence.flush()
        model = files.enter_context(atomic_write(path))
        model.writelines(f"{line}\n".encode() for line in _model_lines(graph))
    if not pairs:
        evidence_path.unlink(missing_ok=True)


def _model_lines(graph: FactorGraph) -> Iterator[str]:
    cardinalities, factors = graph.packed.cardinalities.tolist(), graph.factors
    yield f"MARKOV\n{len(cardinalities)}\n{' '.join(map(str, cardinalities))}\n{len(factors)}"
    for factor in factors:
        yield " ".join(map(str, [len(factor.scope), *map(graph.index, factor.scope)]))
    for factor in factors:
        table = factor.dense().ravel()
        yield f"\n{table.size}"
        for first in range(0, table.size, _WEIGHTS_PER_LINE):
            yield " ".join(_weight_words(table[first : first + _WEIGHTS_PER_LINE]))


def _weight_words(log_weights: Floats) -> list[str]:
    beyond = beyond_doubles(log_weights)
    # Fifteen digits drop the noise of exp(log(w)), so that a weight of 3 is written as 3.
    words = [f"{weight:.15g}" for weight in np.exp(np.where(beyond, 0.0, log_weights)).tolist()]
    for k in np.flatnonzero(beyond):
        power, rest = divmod(log_weights[k], math.log(10))
        words[k] = f"{math.exp(rest):.15f}e{power:.0f}"
    return words
