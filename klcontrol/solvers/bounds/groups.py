"""Agents in groups that are each solved exactly, and that meet the ties only through prices.

The factor graph has a variable for each layer of each chain. Its first factors are a table for
each group and layer, whose *entries* hold the prices of the labels that they show. A count's block
also has the label of code 0, which is shown wherever no other is.
"""

import math

import numpy as np
from scipy.sparse import csr_array

from inference.exact.messages import Messages
from inference.exact.planning.plans import EliminationPlan, draft
from inference.packed import Packed
from inference.support.arrays import Bools, Floats, Ints, offsets
from inference.support.limits import Limits
from inference.support.logspace import normalise_blocks
from klcontrol.solvers.bounds.branches import BITS, Blocks, digit_places, distinct_pairs, lay_out
from klcontrol.solvers.bounds.chains import Chains

_PASSES = 3  # over the graph, for its marginals


def members_of(group: Ints) -> list[Ints]:
    """The items of each group."""
    return np.split(np.argsort(group, kind="stable"), np.bincount(group).cumsum()[:-1])


def _one_in_each_row(columns: Ints, values: Ints | Floats, width: int) -> csr_array:
    return csr_array((values, columns, np.arange(len(columns) + 1)), (len(columns), width))


class Groups:
    """The graph and the branches, with agent i in ``group[i]`` and tie c in ``bundle[c]``.

    ``work`` is that of finding the chances of the labels, in both.
    """

    def __init__(self, chains: Chains, group: Ints, bundle: Ints) -> None:
        self.chains, self.group, self.bundle = chains, group, bundle
        self._lay_out_entries()
        self._lay_out_labels()
        last_group = np.zeros(len(bundle), np.int64)
        np.maximum.at(last_group, chains.marks.tie, group[chains.marks.agent])
        self.branches, self.reward = lay_out(chains.ties, bundle, last_group, self.blocks)
        self._plan = self._planned()
        self._own_shows: dict[int, tuple[csr_array, csr_array]] = {}  # SciPy is slow to slice
        self.work = _PASSES * self._plan.work + self._shows.nnz + 2 * len(self.reward)

    def _lay_out_entries(self) -> None:
        sizes, members = self.chains.sizes, members_of(self.group)
        self._depth, self.n_groups = sizes.shape[1], len(members)
        variable = np.arange(sizes.size).reshape(sizes.shape)
        self._scopes = [scope for own in members for scope in variable[own].T]
        self._first_state = first = offsets(sizes.ravel())
        held = [np.indices(sizes.flat[s]).reshape(len(s), -1).T + first[s] for s in self._scopes]
        entries, arities = np.array([table.shape for table in held]).T
        self._first_entry, states = offsets(entries), np.concatenate(held, axis=None)
        rows = np.ones_like(states), states, offsets(arities.repeat(entries))
        self._holds = csr_array(rows, (entries.sum(), first[-1]))  # (entry, state)

    def _lay_out_labels(self) -> None:
        marks, n_counts = self.chains.marks, len(self.chains.ties.counts.size)
        group, bundle, self.block = distinct_pairs(self.group[marks.agent], self.bundle[marks.tie])
        self._step = marks.step << BITS * digit_places(self.bundle)[marks.tie]
        steps = _one_in_each_row(self.block, self._step, len(group))
        shown, counted = (
            self._holds @ (self.chains.left @ steps),
            np.unique(self.block[marks.tie < n_counts]),
        )
        pairs = np.append(shown.indices, counted), np.append(shown.data, 0 * counted)
        self.of_label, code, label = distinct_pairs(*pairs)
        first = np.searchsorted(self.of_label, np.arange(len(group) + 1))
        self.blocks, self._zeros = Blocks(group, bundle, first, code), first[counted]
        self.first_block = np.searchsorted(group, np.arange(self.n_groups + 1))
        rows = np.ones(shown.nnz), label[: shown.nnz], shown.indptr
        self._shows = csr_array(rows, (shown.shape[0], len(code)))  # (entry, label)

    def _planned(self) -> EliminationPlan:
        chains, entries = self.chains, np.diff(self._first_entry)
        start, ways = chains.sizes.size, chains.ways.ravel()
        variable = np.arange(start).reshape(chains.sizes.shape)
        before = np.column_stack([np.full(len(variable), start), variable[:, :-1]])
        graph = Packed(
            cardinalities=np.append(chains.sizes, 1),
            scope_start=offsets([*map(len, self._scopes), *[2] * len(ways)]),
            scopes=np.concatenate([*self._scopes, np.stack([before, variable], axis=2).ravel()]),
            weight_start=offsets(np.append(entries, ways)),
            log_weights=np.zeros(entries.sum() + ways.sum()),
            sparse=np.arange(len(entries) + len(ways)) >= len(entries),
            entry_start=offsets(np.append(0 * entries, 2 * ways)),
            entry_states=chains.ends.ravel(),
        )
        orders = {"step by step": np.append(variable.T[::-1], start)}
        limits = Limits(chains.ties.reach.limits.memory_limit, math.inf)
        plan = draft(graph, orders, limits, restarts=False)
        plan.check_fits()
        return plan

    def _of_zeros(self, prices: Floats) -> Floats:
        """For each block, the price of its code 0, if it has that."""
        return np.where(self.blocks.code == 0, prices, 0.0)[self.blocks.first[:-1]]

    def inherit(self, finer: "Groups", prices: Floats) -> Floats:
        """Price each label at the least that it costs with smaller groups or bundles."""
        block = np.empty(len(finer.blocks.group), np.int64)
        block[finer.block] = self.block
        zeros, n_blocks = finer._of_zeros(prices), len(self.blocks.group)
        above = prices - zeros[finer.of_label]
        costs = finer._shows @ _one_in_each_row(block[finer.of_label], above, n_blocks)
        within = self._holds @ finer._entry_parts()
        rows = np.ones(within.nnz), within.data - 1, within.indptr
        costs = csr_array(rows, (within.shape[0], costs.shape[0])) @ costs
        entry, label = self._shows.tocoo().coords
        least = np.full(len(self.of_label), np.inf)
        least[self._zeros] = 0.0
        np.minimum.at(least, label, costs[entry, self.of_label[label]])
        return np.asarray(least + np.bincount(block, zeros, n_blocks)[self.of_label])

    def _entry_parts(self) -> csr_array:
        """(state, group): numbers that add up, over the states of an entry, to its own plus 1."""
        sizes, first = self.chains.sizes, self._first_state
        stride, base = np.ones(sizes.size, np.int64), np.zeros(sizes.size, np.int64)
        for scope, entry in zip(self._scopes, self._first_entry, strict=False):
            stride[scope[:-1]], base[scope[0]] = sizes.flat[scope[:0:-1]].cumprod()[::-1], entry + 1
        variable = np.arange(sizes.size).repeat(sizes.ravel())
        parts = (np.arange(first[-1]) - first[variable]) * stride[variable] + base[variable]
        return _one_in_each_row(self.group[variable // self._depth], parts, self.n_groups)

    def shown(self, marks: Bools) -> Floats:
        """The chance of each label, 0 or 1, where just these marks are left."""
        codes = np.zeros(len(self.blocks.group), np.int64)
        np.add.at(codes, self.block[marks], self._step[marks])
        return np.asarray(self.blocks.code == codes[self.of_label], float)

    def solve(self, legs: Floats, prices: Floats, heat: float = 1.0) -> Messages:
        """Start the junction tree. ``legs`` are log weights, and all are divided by ``heat``."""
        tables = self._shows @ (prices - self._of_zeros(prices)[self.of_label])
        return Messages(self._plan, np.append(tables, np.append(legs, 0.0)[self.chains.leg]) / heat)

    def log_z(self, tree: Messages, prices: Floats, heat: float = 1.0) -> float:
        """The log of the total weight when groups earn the prices of their labels."""
        return heat * tree.log_z() + float(prices[self._zeros].sum())

    def chances(self, tree: Messages) -> Floats:
        """The chance of each label."""
        chances = self._entry_chances(tree, 0, len(self._scopes)) @ self._shows
        return _with_zeros(chances, self.blocks.first[:-1], self.blocks.code)

    def _entry_chances(self, tree: Messages, first: int, end: int) -> Floats:
        starts = self._first_entry[first : end + 1] - self._first_entry[first]
        return np.exp(normalise_blocks(tree.log_beliefs(first, end), starts, in_place=True)[0])

    def reprice(
        self, tree: Messages, group: int, worth: Floats, prices: Floats, chances: Floats
    ) -> None:
        """Price one group's labels at their ``worth``, and write their prices and chances."""
        first = self.blocks.first[self.first_block[group] : self.first_block[group + 1] + 1]
        own, first = slice(first[0], first[-1]), first - first[0]
        code, factor = self.blocks.code[own], group * self._depth
        prices[own] = worth - (worth * (code == 0))[first[:-1]].repeat(np.diff(first))
        starts = self._first_entry[factor : factor + self._depth + 1]
        if group not in self._own_shows:
            shows = self._shows[starts[0] : starts[-1], own]
            self._own_shows[group] = shows, shows.T
        shows, shown_by = self._own_shows[group]
        for k, table in enumerate(np.split(shows @ prices[own], starts[1:-1] - starts[0])):
            tree.reweigh(factor + k, table)
        found = shown_by @ self._entry_chances(tree, factor, factor + self._depth)
        chances[own] = _with_zeros(found, first[:-1], code)


def _with_zeros(chances: Floats, firsts: Ints, code: Ints) -> Floats:
    """Give the chance that a block has left to its label of code 0."""
    chances[firsts] += (code[firsts] == 0) * np.maximum(1 - np.add.reduceat(chances, firsts), 0)
    return chances
