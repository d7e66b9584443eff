"""A move that decides anew who meets whom, by an exact draw from a simpler model.

A *post* is a quorum at the last stage that has any. An agent's *role* is the post that it holds
with just enough others, or none. In the model, a crew meets at its post only, and no other agents
are about. Its worth, against being idle, is then a sum over the stage of its first meeting:

    Σ_stage Π_member fit[member, post, stage]

The move takes a few posts that lie close together, with their crews and some idle agents: the
*cast*. It sums over all ways to give those their roles, by a recursion over the sets of agents that
the first posts use up, and draws one. No barrier between pairings can hold it back. Then the crews
that have changed are grown, and Metropolis-Hastings corrects for the model.
"""

import math

import numpy as np

from inference.support.arrays import Floats, log_of
from inference.support.compiled import plain_int
from klcontrol.solvers.monte_carlo.kernels.records import (
    FREE,
    OUT,
    Desk,
    Graph,
    Level,
    borrowing,
    inlined,
)
from klcontrol.solvers.monte_carlo.kernels.regrowth import (
    LARGEST_CAST,
    MOST_POSTS,
    NEW,
    OLD,
    Move,
    below,
    grow_side,
    met_at,
    settle,
    shift,
)

IDLE, CROWDED = -1, -2  # roles. A post with too many takes no part, and nor do they
_ROLE = plain_int(2)  # the row of ``stands`` after the two sides
_WORK_OF_CREW, _WORK_OF_SET = 20.0, 0.4
HEADS = np.array([crew.bit_count() for crew in range(2**LARGEST_CAST)], np.int8)


def fits(graph: Graph, level: Level) -> Floats:
    """Each agent's fit, (agent, post, stage), over e^peak. The peak comes first, as stage 0."""
    posts, visits, at_spot = graph.ties[graph.posts], graph.visits, graph.at_spot
    if not len(posts):
        return np.zeros((0, 0, 0))
    one, last = visits[at_spot.max(axis=0)], posts["stage"][0]
    paid, counts = np.zeros(len(one)), graph.ties[graph.ties["spot"] >= 0]
    paid[counts["spot"]] = counts["reward"] * np.where(counts["each"], counts["size"], 1)
    post, spot = np.nonzero(one["state"][posts["spot"], None] == one["state"])
    spots = np.full((len(posts), last + 1), -1)
    spots[post, one["stage"][spot]] = spot

    # By kind of agent: the log weight of a crew's pledges at its post, from the first on.
    pledged = level.beta * paid + log_of(-np.expm1(-level.beta * paid))
    pledged, band = np.where(spots >= 0, pledged[spots], -np.inf), level.between.shape[2]
    stay = np.full((len(level.between), *spots.shape), -np.inf)
    stay[:, :, last] = level.beta * paid[posts["spot"]]
    for stage in range(last - 1, 0, -1):
        later = spots[:, stage + 1 : stage + 1 + band]
        back = later - spots[:, stage, None] - 1
        links = level.between[:, later, back.clip(0, band - 1)] * posts["size"][:, None]
        onward = np.where(back < band, links, -np.inf) + stay[:, :, stage + 1 : stage + 1 + band]
        stay[:, :, stage] = pledged[:, stage] + np.logaddexp.reduce(onward, axis=2)

    visit, alone = np.where(spots >= 0, at_spot[:, spots], -1), level.alone
    log_fits = alone["ahead"][visit] + stay[graph.kind] / posts["size"][:, None]
    log_fits += alone["behind"][visit[:, :, -1:]] - alone["behind"][graph.first[:, :1, None]]
    log_fits[(visit < 0) | (visit[:, :, -1:] < 0)] = -np.inf
    peaks = log_fits.max(axis=2, keepdims=True)
    found = np.exp(log_fits - np.where(peaks > -np.inf, peaks, 0.0))
    found[:, :, :1] = peaks
    return np.ascontiguousarray(found)


@borrowing
def _read(graph: Graph, desk: Desk, move: Move, side: int) -> None:
    """Find each agent's role, and count the heads of each post that is held."""
    roles, stage = move.stands[side], graph.ties[graph.posts[0]].stage
    for post in range(len(graph.posts)):
        move.notes[post] = 0
    for agent in range(len(roles)):
        tie, roles[agent] = met_at(graph, desk, agent, stage), IDLE
        for post in range(len(graph.posts) if tie >= 0 else 0):
            if graph.posts[post] == tie:
                roles[agent] = post
                move.notes[post] += 1
    for agent in range(len(roles)):
        if roles[agent] >= 0 and move.notes[roles[agent]] != _size(graph, roles[agent]):
            roles[agent] = CROWDED


@inlined
def _size(graph: Graph, post: int) -> int:
    return int(graph.ties[graph.posts[post]].size)


@inlined
def _choose_posts(graph: Graph, level: Level, move: Move, rng: np.random.Generator) -> int:
    """Choose posts that suit one agent, whatever the particle. Returns how many are not crowded."""
    n_posts, agent, n = len(graph.posts), below(rng, len(graph.kind)), 0
    wanted = min(2 + below(rng, plain_int(MOST_POSTS)), MOST_POSTS, n_posts)
    posts = move.posts
    for post in range(n_posts):
        posts[post] = post
    for k in range(wanted):
        for trial in range(1 + n_posts // 3):
            other = k + below(rng, n_posts - k)
            if trial == 0 or level.fits[agent, posts[other], 0] > level.fits[agent, posts[k], 0]:
                posts[k], posts[other] = posts[other], posts[k]
    for k in range(wanted):
        posts[n], heads = posts[k], move.notes[posts[k]]
        n += not heads or heads == _size(graph, posts[k])
    return n


@inlined
def _choose_cast(
    graph: Graph, level: Level, move: Move, n_posts: int, rng: np.random.Generator
) -> tuple[int, int]:
    """List the posts' crews in ``order``, and then idle agents at random, up to a set number.

    Returns the size of the cast, or 0 if the crews are too many, and how many idle are left out.
    """
    roles, cast, wanted, held = move.stands[OLD], move.order, below(rng, plain_int(3)), 0
    for k in range(n_posts):
        wanted += _size(graph, move.posts[k])
        for agent in range(len(roles)):
            if roles[agent] == move.posts[k]:
                cast[held], held = agent, held + 1
    count, wanted = held, min(wanted, LARGEST_CAST)
    for agent in range(len(roles)):
        for k in range(n_posts if roles[agent] == IDLE else 0):
            if graph.at_spot[agent, graph.ties[graph.posts[move.posts[k]]].spot] >= 0:
                cast[count], count = agent, count + 1
                break
    size = min(wanted, count)
    for k in range(held, size):
        other = k + below(rng, count - k)
        cast[k], cast[other] = cast[other], cast[k]
    return size if held <= size else 0, count - size


@inlined
def _worth(level: Level, move: Move, post: int, crew: int) -> float:
    """The log worth of a post to a crew, which is a set of the cast."""
    peak, terms, n_stages = 0.0, move.terms, level.fits.shape[2]
    for stage in range(n_stages):
        terms[stage] = 1.0
    for k in range(LARGEST_CAST):
        if crew >> k & 1:
            fit = level.fits[move.order[k], post]
            peak += fit[0]
            for stage in range(n_stages):
                terms[stage] *= fit[stage]
    total = 0.0
    for stage in range(1, n_stages):
        total += terms[stage]
    return peak + math.log(total) if crew else 0.0


@inlined
def _sum_roles(graph: Graph, level: Level, desk: Desk, move: Move, n_posts: int, size: int) -> None:
    """Fill in each post's ``worth`` to each set, and the weight of each set being ``used`` up."""
    everyone, used = (1 << size) - 1, move.used
    for crew in range(everyone + 1):
        used[0, crew] = crew == 0
    for k in range(n_posts):
        post, worth, able, peak = move.posts[k], move.worth[k], 0, 0.0
        for member in range(size):
            able |= (level.fits[move.order[member], post, 0] > -np.inf) << member
        for crew in range(everyone + 1):
            worth[crew] = 0.0 if crew == 0 else -np.inf
            if HEADS[crew] == _size(graph, post) and crew & able == crew:
                worth[crew] = _worth(level, move, post, crew)
                peak = max(peak, worth[crew])
                desk.work[0] += _WORK_OF_CREW + _WORK_OF_SET * (1 << size - HEADS[crew])
            used[k + 1, crew] = 0.0
        for crew in range(everyone + 1):
            worth[crew] = weight = math.exp(worth[crew] - peak) if worth[crew] > -np.inf else 0.0
            others = rest = everyone ^ crew if k else 0
            while weight > 0.0:
                used[k + 1, np.uint32(others | crew)] += used[k, np.uint32(others)] * weight
                if others == 0:
                    break
                others = (others - 1) & rest
        desk.work[0] += 2 * _WORK_OF_SET * everyone


@inlined
def _draw_set(weights: Floats, everyone: int, rng: np.random.Generator) -> int:
    """Draw a subset by its weight; -1 if there is none."""
    total, chosen = 0.0, -1
    for crew in range(everyone + 1):
        total += weights[crew]
    left = rng.random() * total
    for crew in range(everyone + 1):
        if weights[crew] > 0.0 and left >= 0.0:
            chosen, left = crew, left - weights[crew]
    return chosen


@borrowing
def _draw_roles(
    graph: Graph, level: Level, desk: Desk, move: Move, rng: np.random.Generator
) -> float:
    """Draw the new roles. Returns the log of the model's old weight over its new one."""
    old, new, used = move.stands[OLD], move.stands[_ROLE], move.used
    for agent in range(len(old)):
        new[agent] = old[agent]
    n_posts = _choose_posts(graph, level, move, rng)
    size, left_out = _choose_cast(graph, level, move, n_posts, rng)
    _sum_roles(graph, level, desk, move, n_posts, size)
    # The fewer of the cast are idle, the likelier the reverse move is to choose just those.
    chance, everyone = 1.0, (1 << size) - 1
    for idle in range(size + 1):
        move.terms[idle], chance = chance, chance * (idle + 1) / (left_out + idle + 1)
    for crew in range(everyone + 1):
        used[n_posts, crew] *= move.terms[size - HEADS[crew]]
    taken, log_ratio = _draw_set(used[n_posts], everyone, rng), 0.0
    if taken < 0 or size == 0:
        return 0.0
    for member in range(size):
        new[move.order[member]] = IDLE
    for k in range(n_posts - 1, -1, -1):
        post, worth, before = move.posts[k], move.worth[k], plain_int(0)
        for crew in range(taken + 1):
            worth[crew] *= used[k, taken ^ crew] if crew & taken == crew else 0.0
        crew = _draw_set(worth, taken, rng)
        for member in range(size):
            before |= (old[move.order[member]] == post) << member
            if crew >> member & 1:
                new[move.order[member]] = post
        log_ratio += _worth(level, move, post, before) - _worth(level, move, post, crew)
        taken ^= crew
    return log_ratio


@borrowing
def _list_crews(graph: Graph, desk: Desk, move: Move, side: int) -> int:
    """List and pin a side's crews: those of posts that change, and singly their other agents."""
    roles, others = move.stands[_ROLE * side], move.stands[_ROLE * (1 - side)]
    stage, crews, sizes, n = graph.ties[graph.posts[0]].stage, move.crews[side], move.sizes[side], 0
    for post in range(len(graph.posts)):
        move.notes[post] = -2  # as it was; -1 once it has changed; then its crew's number
    for agent in range(len(roles)):
        for post in (roles[agent], others[agent]):
            if post >= 0 and roles[agent] != others[agent]:
                move.notes[post] = -1
    for agent in range(len(roles)):
        post = roles[agent]
        if post == others[agent] and (post < 0 or move.notes[post] == -2):
            continue
        crew = move.notes[post] if post >= 0 else -1
        if crew < 0:
            crew, sizes[n], n = n, 0, n + 1
        crews[crew, sizes[crew]] = agent
        sizes[crew] += 1
        for other in range(desk.pins.shape[1]):
            desk.pins[agent, other] = FREE
        if post >= 0:
            move.notes[post] = crew
            desk.pins[agent, stage] = graph.at_spot[agent, graph.ties[graph.posts[post]].spot]
    sizes[n] = 0
    return n


@borrowing
def recast(graph: Graph, level: Level, desk: Desk, move: Move, rng: np.random.Generator) -> None:
    """Make the move."""
    _read(graph, desk, move, OLD)
    log_ratio, careless = _draw_roles(graph, level, desk, move, rng), plain_int(0)
    if not _list_crews(graph, desk, move, OLD):
        return
    _list_crews(graph, desk, move, NEW)
    shift(graph, desk, move, OLD, OUT)
    log_ratio += grow_side(graph, level, desk, move, NEW, careless, rng)
    _read(graph, desk, move, NEW)
    for agent in range(len(desk.at)):  # else the reverse move would start from other roles
        if move.stands[NEW, agent] != move.stands[_ROLE, agent]:
            log_ratio = -np.inf
    _list_crews(graph, desk, move, OLD)
    settle(graph, level, desk, move, log_ratio, careless, rng)
