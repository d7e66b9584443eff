"""The rules of every environment: n episodes side by side, each in a game of the list.

Arrays have a row for each episode. ``states`` number the cells of all games in one run. Stags that
wander follow the hunters in them, and take no actions.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, is_whole
from inference.support.errors import unknown
from inference.support.limits import Limits
from inference.support.logspace import log_softmax
from klcontrol.environment.games import (
    Games,
    checked_game,
    checked_games,
    log_action_priors,
    side_by_side,
)
from klcontrol.environment.recording import Recorder, Recording
from klcontrol.model.problem import checked_lam
from klcontrol.policies.turns import draw
from klcontrol.policies.users.outputs import Logits, plain_numbers, plain_output
from klcontrol.stag_hunt.game import StagHunt
from klcontrol.stag_hunt.grid import MOVES
from klcontrol.stag_hunt.views import Observation, View

RENDER_MODES = ["rgb_array", "ansi", "human"]
_REWARDS = ("team", "individual")
_PETTINGZOO_PROBE = {"options": 1}  # its API tests pass this, to see that reset has the argument


class Hunts:
    """What the three environments share. ``StagHuntEnv`` describes the arguments."""

    np_random: Any  # each library has its own way to seed it

    def __init__(
        self,
        game: Games,
        n: int,
        observation: str,
        grid: Sequence[int] | None,
        rewards: str,
        lam: float | None,
        masked: bool | None,
        record: bool,
        render_mode: str | None,
    ) -> None:
        self.games = games = checked_games(game)
        if rewards not in _REWARDS:
            raise ValueError(unknown("rewards", rewards, _REWARDS))
        if render_mode not in (None, *RENDER_MODES):
            raise ValueError(unknown("render_mode", render_mode, RENDER_MODES))
        self.reward_mode, self.render_mode = rewards, render_mode
        self.lam = None if lam is None else checked_lam(lam)
        self.masked = observation == "dict" if masked is None else bool(masked)
        self._view = view = View(games, observation, grid)
        self.grid, longest = view.grid, int(view.horizons.max())
        kept = bool(record) * (longest + 1) * view.n_agents * (1 + len(MOVES))
        # A space holds its bounds, which are as large as an observation.
        Limits().check(8.0 * n * (4 * view.size + kept), "a step", "use fewer or smaller games")
        self._world = side_by_side(games, view.first_cell)
        if self.lam is not None:
            self._passive_terms = self.lam * log_action_priors(self._world, self.masked)
        self._recorder = Recorder(n, longest, view.n_hunters, view.n_agents) if record else None
        self._starts = np.stack([game.starts for game in games]) + view.first_cell[:-1, None]
        self._paid_from = np.where([game.cost == "end" for game in games], view.horizons, 1)
        self._t, self._playing = np.zeros(n, np.int64), np.zeros(n, np.int64)
        self._states: Ints = self._starts[self._playing]
        self._horizons, self._first_paid = (
            view.horizons[self._playing],
            self._paid_from[self._playing],
        )

    def log(self, game: StagHunt | str | int | None = None) -> Recording:
        """Return the finished episodes of a game, for ``evaluate_log`` and ``write_log``.

        Name the game, or give its place in the list, if there are several.
        """
        recorder = self._recording()
        if game is None and len(set(self.games)) > 1:
            raise ValueError("the environment plays several games; say which one's log to return")
        wanted = self.games[0 if game is None else self._place(game)]
        places = [place for place, other in enumerate(self.games) if other == wanted]
        states, probabilities = recorder.episodes(places, int(wanted.horizon))
        first_cell = self._view.first_cell
        own_states = states - first_cell[first_cell.searchsorted(states, "right") - 1]
        return Recording(wanted.to_positions(own_states), probabilities)

    def clear_log(self) -> None:
        """Forget the recorded episodes, and those under way: a log must be of one policy."""
        self._recording().clear(self._t)

    def record_probabilities(self, probabilities: Any) -> None:
        """Log what the next step's actions are drawn from, so that the log gives a reverse KL.

        They are (M, 5), or (n, M, 5) in a vector environment; or a distribution of that shape.
        """
        given = plain_output(probabilities, "probabilities", MOVES)
        table = (
            np.exp(log_softmax(given.logits.astype(float))) if isinstance(given, Logits) else given
        )
        wanted = (*self._action_shape, len(MOVES))
        if table.shape != wanted:
            raise ValueError(f"probabilities must have shape {wanted}, got {table.shape}")
        self._recording().note(self._t, table)

    @property
    def _action_shape(self) -> tuple[int, ...]:
        return self._hunters.shape

    @property
    def _hunters(self) -> Ints:
        return self._states[:, : self._view.n_hunters]

    def _recording(self) -> Recorder:
        if self._recorder is None:
            raise ValueError("the environment keeps no log; make it with record=True")
        return self._recorder

    def _place(self, game: Any) -> int:
        """A game's place in the list."""
        if is_whole(game) and 0 <= game < len(self.games):
            return int(game)
        if isinstance(game, StagHunt | str) and (found := checked_game(game)) in self.games:
            return self.games.index(found)
        raise ValueError(
            f"expected one of the environment's games, or its place from 0 to "
            f"{len(self.games) - 1}; got {game!r:.120}"
        )

    def _asked_games(self, options: Any, *also_known: str) -> list[int] | None:
        """Check the options of ``reset``, and return the games that they ask for, if any."""
        if options is None:
            return None
        if not isinstance(options, Mapping):
            raise ValueError(f"options must be a dict, got {options!r:.80}")
        known = ("game", *also_known)
        if (
            odd := [name for name in options if name not in known]
        ) and options != _PETTINGZOO_PROBE:
            raise ValueError(unknown("option", odd[0], known))
        if (asked := options.get("game")) is None:
            return None
        if isinstance(asked, str) or not np.iterable(asked):
            return [self._place(asked)] * len(self._t)
        if len(places := list(map(self._place, asked))) != len(self._t):
            raise ValueError(f"the option 'game' needs {len(self._t)} games, got {len(places)}")
        return places

    def _start(self, rows: slice | Bools, asked: list[int] | None) -> None:
        """Begin an episode in these rows, in the games asked for or in drawn ones."""
        if len(self.games) > 1:
            self._playing = self._playing.copy()  # infos hold the old one
            self._playing[rows] = (
                self.np_random.integers(len(self.games), size=len(self._t[rows]))
                if asked is None
                else np.array(asked)[rows]
            )
            self._horizons = self._view.horizons.take(self._playing)
            self._first_paid = self._paid_from.take(self._playing)
        self._t[rows], self._states[rows] = 0, self._starts.take(self._playing[rows], axis=0)
        if self._recorder:
            self._recorder.start(rows, self._states[rows])

    def _advance(self, moves: Ints) -> tuple[Floats, Floats, Bools]:
        """Make checked moves (row, hunter). A row that has ended must stay; it earns junk.

        Returns the game's reward, what the learner is paid, and which episodes have just ended.
        """
        individual, world = self.reward_mode == "individual", self._world
        if self.lam is not None:
            passive = self._passive_terms.take(len(MOVES) * self._hunters + moves)
            if self.masked and passive.min() == -np.inf:
                self._refuse_blocked(moves, passive)
        made = moves
        if world.uncontrolled:
            stags = self._states[:, moves.shape[1] :]
            walks = draw(world.passive.log_moves(stags), self.np_random.random(stags.shape))
            made = np.hstack([moves, walks])
        self._states = world.passive.step(self._states, made)
        self._t += 1
        scored, ended = self._t >= self._first_paid, self._t == self._horizons
        if not (paying := np.count_nonzero(scored)):
            team = np.zeros(len(moves))
            paid = np.zeros(moves.shape) if individual else team
        elif individual:
            team, paid = world.payoffs.earnings(world.horizon, self._states)[:2]
            paid = paid[:, : moves.shape[1]]
        else:
            team = paid = world.payoffs.total(world.horizon, self._states)
        if 0 < paying < len(moves):
            team[~scored] = paid[~scored] = 0.0
        if self.lam is not None:
            paid = paid + (passive if individual else passive @ np.ones(moves.shape[1]))
        if self._recorder:
            t = np.minimum(self._t, self._horizons)
            self._recorder.arrive(t, self._playing, self._states, ended)
        return team, paid, ended

    def _checked_moves(self, actions: Any) -> Ints:
        moves, shape = plain_numbers(actions, "actions"), self._action_shape
        if moves.shape != shape or moves.dtype.kind not in "iu":
            raise ValueError(
                f"actions must be whole numbers in shape {shape}, got {moves.dtype} in shape "
                f"{moves.shape}"
            )
        moves = moves.astype(np.int64, order="C", copy=False).reshape(len(self._t), -1)
        if (unsigned := moves.view(np.uint64)).max() >= len(MOVES):
            row, hunter = divmod(int(unsigned.argmax()), shape[-1])
            self._refuse_action(hunter, int(moves[row, hunter]))
        return moves

    @staticmethod
    def _refuse_action(hunter: int, action: Any) -> NoReturn:
        raise ValueError(
            f"the action of hunter_{hunter} must be a whole number from 0 to 4 "
            f"({', '.join(MOVES)}), got {action!r}"
        )

    @staticmethod
    def _refuse_blocked(moves: Ints, passive: Floats) -> NoReturn:
        row, hunter = divmod(int(passive.argmin()), moves.shape[1])
        raise ValueError(
            f"hunter_{hunter} chose the blocked move {MOVES[moves[row, hunter]]!r}, but the term "
            "λ log q is set for a learner that applies the action masks; apply them, or make the "
            "environment with masked=False"
        )

    def _masks(self) -> Bools:
        if self.lam is not None and not self.masked:
            raise ValueError(
                "the term λ log q is set for a learner that applies no action masks; make the "
                "environment with masked=True"
            )
        return np.asarray(self._view.legal.take(self._hunters, axis=0), np.bool_)

    def _observe(self) -> Observation:
        return self._view(self._t, self._playing, self._states)

    def _cells(self, row: int) -> Ints:
        place = int(self._playing[row])
        return self.games[place].to_positions(self._states[row] - self._view.first_cell[place])

    def _picture(self, row: int) -> Any:
        """Draw an episode in the environment's ``render_mode``."""
        game, cells = self.games[self._playing[row]], self._cells(row)
        if self.render_mode in (None, "rgb_array"):
            return game.pixels(cells) if self.render_mode else None
        stays = game.has_stag & (not game.stags_wander)
        signs = np.select([game.has_hare, stays, game.is_open], ["h", "S", "."], "#")
        signs[tuple(cells[game.n_hunters :].T)] = "S"
        signs[tuple(cells[: game.n_hunters].T)] = "H"
        text = "\n".join([f"t = {self._t[row]}", *map("".join, signs)])
        return text if self.render_mode == "ansi" else print(text, end="\n\n")


class OneHunt(Hunts):
    """The environments that play one episode at a time."""

    @property
    def game(self) -> StagHunt:
        """The game that is being played."""
        return self.games[int(self._playing[0])]

    @property
    def positions(self) -> Ints:
        """The hunters' cells, and then those of stags that wander: (agent, 2)."""
        return self._cells(0)

    @property
    def _action_shape(self) -> tuple[int, ...]:
        return (self._view.n_hunters,)

    def state(self) -> Ints:
        """Return ``[t, row 0, column 0, row 1, column 1, ...]``."""
        return np.append(self._t, self.positions)

    def render(self) -> Any:
        """Return pixels (height, width, 3) or a text, or print the text, by ``render_mode``."""
        return self._picture(0)

    def _info(self, **fields: Any) -> dict[str, Any]:
        """What a reset or a step reports. A person who watches is shown it too."""
        if self.render_mode == "human":
            self.render()
        if len(self.games) > 1:
            fields["game"] = int(self._playing[0])
        return fields
