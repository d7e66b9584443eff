"""The thesis's test of generalisation: policies play random games against the random walk.

In a game, each side plays one episode, and the side whose hunters earn more wins. A hunter earns
the full reward of the hare or the caught stag that it stands on. A match is a run of games, and is
won by the greater total.
"""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from comparisons.sweep import root_seed, task_seed
from inference.support.arrays import Floats, Ints, Rng, checked_count
from inference.support.logspace import log_softmax
from klcontrol import StagHunt, passive_policy
from klcontrol.model.problem import checked_problem
from klcontrol.policies.adapters import Unbound, adapted
from klcontrol.policies.protocol import draw
from klcontrol.policies.rollout import Decision, paths_of, roll_out
from policy_gradient import Fit, LearnedPolicy
from policy_gradient.features.base import Terms
from policy_gradient.features.thesis import WindowFeatures

if TYPE_CHECKING:
    import pandas as pd

GAMES_PER_MATCH = 100
_TIE = 1e-9  # a lead this small is rounding


def tournament_game(*, cost: str = "path", rng: Rng = None) -> StagHunt:
    """Draw a game as the thesis does: 4 to 10 rows and columns, 2 to 8 hunters, 4 steps.

    With probability cells/150, and again with half of that, 1 to 3 hunters join the first two.
    There is a stag for every two hunters and 1.75 hares for each, rounded. Our own choices
    are to round halves up, and to leave out hares that do not fit the grid.
    """
    generator = np.random.default_rng(rng)
    rows, columns = generator.integers(4, 11, size=2).tolist()
    joins = generator.random(2) < rows * columns / np.array([150, 300])
    hunters = 2 + int(generator.integers(1, 4, size=2) @ joins)
    stags = (hunters + 1) // 2
    hares = min((7 * hunters + 2) // 4, rows * columns - stags)
    rules: dict[str, Any] = {"cost": cost, "hare_reward": 1.0, "stag_reward": 3.0}
    return StagHunt.random((rows, columns), 4, hunters, hares, stags, rng=generator, **rules)


def tournament(
    policies: Any,
    games: int | Sequence[StagHunt] = GAMES_PER_MATCH,
    matches: int = 1,
    *,
    logits: bool = False,
    rng: Rng = 0,
) -> "pd.DataFrame":
    """Let policies play matches against the random walk, all on the same games.

    Parameters
    ----------
    policies
        A policy, or several as ``{name: policy}``. Each is a distributed policy from ``train``,
        a callable ``policy(t, positions)``, what an adapter such as ``observation_policy`` returns,
        or a function that takes a game and returns a policy.
    games
        How many games of ``tournament_game`` make a match, or the games themselves.
    matches
        How many matches each policy plays. Random games are drawn anew for each.
    logits
        Whether the callables give logits.

    Returns
    -------
    pandas.DataFrame
        A row for each policy and match: ``reward`` and ``random_reward`` (per hunter and game),
        ``win_rate``, ``tie_rate`` and ``loss_rate`` over the games, ``match_won``, and
        ``stag_rate`` and ``random_stag_rate``, the share of games in which a stag is caught.
    """
    import pandas as pd

    named = dict(policies) if isinstance(policies, Mapping) else {"policy": policies}
    named = {name: item.policy if isinstance(item, Fit) else item for name, item in named.items()}
    if not named or not all(callable(p) or isinstance(p, Unbound) for p in named.values()):
        raise ValueError(
            "a tournament takes distributed policies from train, functions policy(t, positions), "
            "or functions that take a game and return a policy for it"
        )
    if not isinstance(games, Sequence):
        checked_count("games", games)
    elif not games or not all(isinstance(game, StagHunt) for game in games):
        raise ValueError("games must be a number, or a list of at least one StagHunt")
    else:
        for game in games:
            checked_problem(game, "a tournament")
    root, rows = root_seed(rng), []
    for match in range(checked_count("matches", matches)):
        outcomes = play_match(list(named.values()), games, task_seed(root, "match", match), logits)
        rows += [
            {"policy": name, "match": match} | outcome
            for name, outcome in zip(named, outcomes, strict=True)
        ]
    return pd.DataFrame(rows)


def _takes_a_game(entrant: Any) -> bool:
    """Tell a function of a game from a policy, which is a function of t and positions."""
    try:
        inspect.signature(entrant).bind("game")
    except (TypeError, ValueError):
        return False
    return True


def play_match(
    entrants: Sequence[Any], games: int | Sequence[StagHunt], seed: int, logits: bool = False
) -> list[dict[str, Any]]:
    """Return each entrant's outcome of one match. It does not depend on who else plays."""
    drawing = np.random.default_rng(task_seed(seed, "games"))
    if not isinstance(games, Sequence):
        games = [tournament_game(rng=drawing) for _ in range(games)]
    rewards, stags = np.empty((2, len(games), len(entrants) + 1))  # the random walk is last
    for k, (game, played) in enumerate(
        zip(games, _played(entrants, games, seed, logits), strict=True)
    ):
        walk = passive_policy(game).sample_states(1, drawing)
        paths = np.concatenate([played, walk])
        scored = paths[:, -1:] if game.cost == "end" else paths[:, 1:]
        paid = game.payoffs.earnings(game.horizon, scored.reshape(-1, game.n_agents))
        rewards[k] = paid.own.reshape(len(paths), -1).sum(axis=1) / game.n_agents
        stags[k] = paid.in_quorum.reshape(len(paths), -1).any(axis=1)
    leads = rewards[:, :-1] - rewards[:, -1:]
    return [
        {
            "reward": rewards[:, k].mean(),
            "random_reward": rewards[:, -1].mean(),
            "win_rate": np.mean(lead > _TIE),
            "tie_rate": np.mean(abs(lead) <= _TIE),
            "loss_rate": np.mean(lead < -_TIE),
            "match_won": bool(lead.sum() > _TIE),
            "stag_rate": stags[:, k].mean(),
            "random_stag_rate": stags[:, -1].mean(),
        }
        for k, lead in enumerate(leads.T)
    ]


def _played(
    entrants: Sequence[Any], games: Sequence[StagHunt], root: int, logits: bool
) -> Iterator[Ints]:
    """Yield for each game an episode of each entrant, (entrant, T+1, hunter).

    A reproduction has a million episodes, each of another policy or game. So policies with the
    thesis's features and one vision move as a batch, just as each would alone.
    """
    batches: dict[tuple[int, int], dict[int, Floats]] = {}
    alone = {}  # whether each other entrant takes a game
    for k, entrant in enumerate(entrants):
        if isinstance(entrant, LearnedPolicy) and type(own := entrant.features) is WindowFeatures:
            batches.setdefault(own.vision, {})[k] = own.expand(entrant.theta)
        else:
            alone[k] = _takes_a_game(entrant)
    tables = {vision: np.array(list(batch.values())) for vision, batch in batches.items()}
    for number, game in enumerate(games):
        seed = task_seed(root, "play", number)
        paths = np.empty((len(entrants), game.horizon + 1, game.n_agents), np.int64)
        for vision, batch in batches.items():
            paths[list(batch)] = _episodes(WindowFeatures(game, vision), tables[vision], seed)
        for k, takes_a_game in alone.items():
            made = entrants[k](game) if takes_a_game else entrants[k]
            # Vetting a callable takes ten times the calls of an episode, so it is done once.
            policy = adapted(made, game, False, logits=logits, vet=number == 0)
            paths[k] = policy.sample_states(1, np.random.default_rng(seed))[0]
        yield paths


def _episodes(features: WindowFeatures, tables: Floats, seed: int) -> Ints:
    """One episode for each row of ``tables``, which holds a policy's weight of every term."""
    game, generator = features.game, np.random.default_rng(seed)
    table_starts = np.arange(0, tables.size, tables.shape[1], dtype=np.int32)

    def act(t: int, states: Ints, _: Any) -> Decision[None]:
        log_q, (start, ids) = game.passive.log_moves(states), features.terms(states)
        terms_per_policy = np.diff(start[:: log_q[0].size])
        own_terms = Terms(start, ids + np.repeat(table_starts, terms_per_policy))
        logits = log_q + own_terms.sums(tables.ravel()).reshape(log_q.shape)
        return Decision(draw(log_softmax(logits), generator.random((1, game.n_agents))), None)

    return paths_of(roll_out(game, len(tables), act))
