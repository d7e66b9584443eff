"""Rollouts in which the agents draw their itineraries in turn, and the chance of given paths."""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from inference.support.arrays import Floats, Ints, batches, offsets
from inference.support.compiled import kernel, subkernel
from policy_gradient.features.base import Terms
from policy_gradient.itineraries.features import ItineraryFeatures
from policy_gradient.itineraries.layout import SITUATION, SLOTS
from policy_gradient.terms import with_terms

_NEVER = -40.0  # the log of a chance that no draw resolves
_RARE = 1e-6  # the chance of a stop whose legs add nothing to an expectation
_NEGLIGIBLE = 0.01  # a centred feature this small adds next to nothing to a regression


class Played(NamedTuple):
    """A batch of episodes. ``worth`` and ``log_p`` are summed over the agents' itineraries."""

    paths: Ints  # (episode, T+1, agent)
    worth: Floats  # the log weights of the legs, and the shared rewards
    log_p: Floats
    sizes: Ints  # if asked for, sparse rows: the outlook's features, less their expectation
    ids: Ints
    amounts: Floats
    log_legs: Floats  # in the last episode, the log-probability of each leg from its stop

    @property
    def terms(self) -> Terms:
        return Terms(offsets(self.sizes), self.ids)


class Turns:
    """The team as it plays at given ``prices``. The problem ``believed`` has those for rewards."""

    def __init__(self, features: ItineraryFeatures, prices: Floats) -> None:
        routes, legs, terms = features.routes, features.legs, features.price_list.terms(prices)
        self._layout, self.believed = features.layout, with_terms(features.game, terms)
        weights, self.log_hops = legs.weigh(routes.earned(self.believed.payoffs))
        self._leg_weights = weights[self._layout.leg]
        self.shared_gains = self._layout.shared_gains(terms)
        arrivals = routes.state[routes.reach.target[legs.edge]]
        self._hops = legs.hop_start, np.exp(self.log_hops), arrivals, legs.onward

    def draw(
        self, n: int, outlook: Floats, rng: Generator, sharpness: float = 1.0, rows: bool = False
    ) -> Played:
        """Play ``n`` episodes. The odds of itineraries are raised to the power ``sharpness``."""
        problem, parts = self.believed, []
        room = len(self._layout.terms.items) if rows else 0
        for part in batches(max(n, 1), max(room, 2 * problem.horizon * problem.n_agents)):
            count = min(n, part.stop - part.start)
            paths = np.tile(problem.starts, (count, problem.horizon + 1, 1))
            uniforms = rng.random((count, problem.n_agents, problem.horizon, 2))
            parts.append(self._play(paths, uniforms, outlook, sharpness, count * room))
        return Played(*map(np.concatenate, zip(*parts, strict=True)))

    def follow(self, stops: Ints, outlook: Floats) -> Played:
        """Play the itineraries of ``stops`` (episode, T+1, agent), which has -1 between stops."""
        return self._play(np.ascontiguousarray(stops), np.zeros((0, 0, 0, 0)), outlook, 1.0, 0)

    def log_ratios(self, paths: Ints, played: Played) -> Floats:
        """Log p/q of ``paths``, whose itineraries were ``played``; -inf for a forbidden one."""
        return played.log_p - played.worth + self.believed.payoffs.of_paths(paths)

    def _play(
        self, paths: Ints, uniforms: Floats, outlook: Floats, sharpness: float, room: int
    ) -> Played:
        layout, n = self._layout, len(paths)
        rows = np.zeros(n, np.int64), np.empty(room, np.int32), np.empty(room)
        played = Played(paths, np.zeros(n), np.zeros(n), *rows, np.zeros(len(layout.leg)))
        end = _take_turns(
            (layout.order, layout.turn_start, layout.leg_start, layout.leg, layout.leg_slot),
            (*layout.terms, *layout.marks, *layout.situations, layout.n_registers),
            (np.append(outlook, self.shared_gains), len(outlook), self._leg_weights, sharpness),
            self._hops,
            uniforms,
            tuple(played),
        )
        return played._replace(ids=played.ids[:end].copy(), amounts=played.amounts[:end].copy())


@kernel
def _take_turns(
    graph: Any, lists: Any, weighing: Any, hops: Any, uniforms: Floats, out: Any
) -> int:
    """Draw ``paths`` by ``uniforms``. Without any, follow the stops that stand in their place."""
    order, turn_start, leg_start, leg_number, leg_slot = graph
    term_start, terms, mark_start, marks, digit_start, digits, n_registers = lists
    weights, n_learned, leg_weights, sharpness = weighing
    hop_start, hop_chances, hop_state, onward = hops
    paths, worth, log_p, sizes, ids, amounts, log_legs = out
    n_stops, u, end = len(leg_start) - 1, np.uint64, 0
    numbers, chances = np.empty(len(terms), np.int64), np.empty(len(leg_slot))
    ahead, shared, surplus = np.empty(SLOTS * n_stops), np.empty(n_stops), np.empty(SLOTS * n_stops)
    mass, place = np.empty(n_stops), np.full(n_learned if len(ids) else 0, -1)
    registers = np.empty(n_registers, np.int64)
    for episode in range(len(paths)):
        registers[:], row = 0, end
        for turn in range(len(order)):
            agent, start, horizon = order[turn], turn_start[turn], turn_start[turn + 1] - 1
            registers[SITUATION] = 0
            for k in range(digit_start[turn], digit_start[turn + 1]):
                registers[SITUATION] += registers[digits[k, 0]] * digits[k, 1]

            # Backward: the log weight of arriving at each slot and going on from there.
            for stop in range(horizon, start - 1, -1):
                first, last, value = u(leg_start[stop]), u(leg_start[stop + 1]), 0.0
                if first < last:
                    peak, total = -np.inf, 0.0
                    for leg in range(first, last):
                        log_legs[leg] = sharpness * leg_weights[leg] + ahead[u(leg_slot[leg])]
                        peak = max(peak, log_legs[leg])
                    for leg in range(first, last):
                        gap = log_legs[leg] - peak
                        chances[leg] = np.exp(gap) if gap > _NEVER else 0.0
                        total += chances[leg]
                    value, scale = peak + np.log(total), 1 / total
                    for leg in range(first, last):
                        log_legs[leg] -= value
                        chances[leg] *= scale
                shared[stop] = mass[stop] = 0.0
                for slot in range(SLOTS * stop, SLOTS * stop + SLOTS):
                    logit = surplus[slot] = 0.0
                    for k in range(u(term_start[slot]), u(term_start[slot + 1])):
                        number = terms[k, 0] + registers[u(terms[k, 1])] * terms[k, 2]
                        numbers[k] = number = number + registers[u(terms[k, 3])]
                        logit += weights[u(number)]
                        shared[stop] += weights[u(number)] * (number >= n_learned)
                    ahead[slot] = sharpness * logit + value
                    value = ahead[SLOTS * stop]  # the other slots add to the first

            # Forward: the itinerary, and the walks along its legs.
            stop, t = start, 0
            while leg_start[stop] < leg_start[stop + 1]:
                leg, last = leg_start[stop], leg_start[stop + 1] - 1
                if not len(uniforms):
                    t += 1
                    while t < paths.shape[1] and paths[episode, t, agent] < 0:
                        t += 1
                    goal = paths[episode, t, agent] if t < paths.shape[1] else horizon
                    while leg < last and leg_slot[leg] // SLOTS != goal:
                        leg += 1
                else:
                    leg = _drawn(chances, leg, last, uniforms[episode, agent, t, 0])
                    left = leg_number[leg]
                    while left >= 0:
                        level = uniforms[episode, agent, t, 1]
                        hop = _drawn(hop_chances, hop_start[left], hop_start[left + 1] - 1, level)
                        t, left = t + 1, onward[hop]
                        paths[episode, t, agent] = hop_state[hop]
                stop = leg_slot[leg] // SLOTS
                worth[episode] += leg_weights[leg] + shared[stop]
                log_p[episode] += log_legs[leg]
                surplus[leg_slot[leg]] += 1.0
                for k in range(mark_start[stop], mark_start[stop + 1]):
                    registers[marks[k, 0]] = min(registers[marks[k, 0]] + marks[k, 1], marks[k, 2])

            # The features that it took, less those that it was expected to take.
            mass[start] = 1.0
            for stop in range(start, horizon if len(ids) else start):
                for slot in range(SLOTS * stop + 1, SLOTS * stop + SLOTS):
                    surplus[SLOTS * stop] += surplus[slot]
                for slot in range(SLOTS * stop, SLOTS * stop + SLOTS):
                    for k in range(term_start[slot], term_start[slot + 1]):
                        number = numbers[k]
                        if number < n_learned and abs(surplus[slot]) > _NEGLIGIBLE:
                            if place[number] < row:
                                place[number], ids[end], amounts[end] = end, number, 0.0
                                end += 1
                            amounts[place[number]] += surplus[slot]
                for leg in range(u(leg_start[stop]), u(leg_start[stop + 1] * (mass[stop] > _RARE))):
                    mass[u(leg_slot[leg]) // u(SLOTS)] += mass[stop] * chances[leg]
                    surplus[u(leg_slot[leg])] -= mass[stop] * chances[leg]
        sizes[episode] = end - row
    return end


@subkernel
def _drawn(chances: Floats, first: int, last: int, level: float) -> int:
    """An index from ``first`` to ``last``. What rounding leaves over goes to one with a chance."""
    found = first
    for k in range(first, last + 1):
        if level >= 0 and chances[k] > 0:
            found = k
        level -= chances[k]
    return found
