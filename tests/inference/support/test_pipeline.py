"""Kernels compiled by our pipeline behave as numba's own do, and leave users' code alone."""

import gc
import operator
import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError
from numba.extending import overload

from inference.support.compiled import subkernel
from inference.support.pipeline import KernelCompiler

uncached = numba.njit(pipeline_class=KernelCompiler, no_cfunc_wrapper=True)


class Pair(NamedTuple):
    table: np.ndarray
    picks: np.ndarray


@subkernel
def row_of(table, row):
    return table[row]


def views(table, picks):
    pair = Pair(table, picks)
    for pick in pair.picks:
        pair.table[pick][1:][0] += min(pick, 1)
    return table[1, 1]


def returned_view(table, picks):
    return table[picks[0]]


def view_from_a_call(table, picks):
    return row_of(table, picks[0])[1]


def picked_copy(table, picks):
    return table[0][picks][0]


def overlapping_assignment(table, picks):
    table[0, 1:] = table[0, :-1]
    return table[0, 2]


def closure(table, picks):
    def entry(k):
        return table[k, picks[0]]

    return entry(0) + entry(1)


def counts_references(compiled):
    return "call void @NRT_decref" in compiled.inspect_llvm(compiled.signatures[0])


@pytest.mark.parametrize(
    "function",
    [views, returned_view, view_from_a_call, picked_copy, overlapping_assignment, closure],
)
def test_results_are_pythons_and_no_array_is_kept_alive(function):
    table, copy, picks = (
        np.arange(9.0).reshape(3, 3),
        np.arange(9.0).reshape(3, 3),
        np.array([2, 1]),
    )
    compiled = uncached(function)
    expected = copy[2, 1] if function is view_from_a_call else function(copy, picks)
    assert np.array_equal(compiled(table, picks), expected)
    assert np.array_equal(table, copy)
    before = sys.getrefcount(table), sys.getrefcount(picks)
    compiled(table, picks)
    assert (sys.getrefcount(table), sys.getrefcount(picks)) == before
    if function is views:
        assert not counts_references(compiled)


def test_a_new_array_outlives_the_subkernels_that_borrow_it():
    @subkernel
    def fill(out, pair):
        for i in range(len(out)):
            out[i] += pair.table[0, pair.picks[i]]

    @uncached
    def gathered(table, picks):
        out = np.zeros(len(picks))
        fill(out, Pair(table, picks))
        fill(out[1:], Pair(table, picks))
        return out

    table = np.arange(9.0).reshape(3, 3)
    first = gathered(table, np.array([2, 1]))
    gathered(table + 1, np.array([0, 0]))
    assert first.tolist() == [2, 3]


def test_a_subkernel_can_print_and_raise(capsys):
    @subkernel
    def check(count):
        print(count)
        if count < 0:
            raise ValueError("negative", count)

    with pytest.raises(ValueError, match="'negative', -3"):
        uncached(lambda count: check(count))(-3)
    assert capsys.readouterr().out == "-3\n"


def test_an_operator_gains_what_is_registered_after_its_first_use():
    assert uncached(lambda a, b: a ^ b)(1, 3) == 2

    @overload(operator.xor)
    def of_nothing(a, b):
        if a == b == numba.types.none:
            return lambda a, b: 7

    assert uncached(lambda a, b: a ^ b)(None, None) == 7


def test_the_garbage_collector_is_left_as_it_was():
    with pytest.raises(TypingError):
        uncached(lambda count: count.missing)(1)
    assert gc.isenabled()
    gc.disable()
    try:
        uncached(lambda: 1)()
        assert not gc.isenabled()
    finally:
        gc.enable()


def test_users_own_functions_are_compiled_by_numba_alone():
    assert uncached(lambda a, b: max(a, b))(1, 2) == 2
    theirs = numba.njit(lambda a, b: max(a, b))
    assert theirs(1, 2) == 2
    (compiled,) = theirs.overloads.values()
    libraries = [compiled.library, *compiled.library._linking_libraries]
    assert {type(library).__module__ for library in libraries} == {"numba.core.codegen"}
