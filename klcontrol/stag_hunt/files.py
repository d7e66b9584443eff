"""The keys of a stag hunt, their checks, and game files in TOML or JSON."""

import json
import math
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    PlainSerializer,
    ValidationError,
    WrapValidator,
    model_validator,
)

from inference.support.errors import check_limit, unknown
from inference.support.files import read_text
from inference.support.inputs import as_array, is_labelled, listed
from klcontrol.model.problem import MAX_AGENTS, MAX_HORIZON

MAX_CELLS = 2048 * 2048
MAX_STAG_STEPS = 2 * 10**7
MAX_FILE_BYTES = 20 * 10**6
MAX_REWARD = 1e9
PRESET_FOLDER = Path(__file__).with_name("presets")
CELL_AXES = ("row", "column")
_MAP_KEYS = {"H": "hunters", "h": "hares", "S": "stags", "#": "walls", ".": None}


def _a_number(value: Any) -> Any:
    if type(value) is int:
        return value
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _folded(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _is_endless(horizon: Any) -> bool:
    word = _folded(str(horizon)) if isinstance(horizon, str | float | np.floating) else ""
    return word.removeprefix("+") in ("inf", "infinity", "∞")


_Whole = Annotated[int, BeforeValidator(_a_number)]
_Count = Annotated[_Whole, Field(ge=1)]
# JSON has no infinity, so there it is the text "inf".
_Horizon = Annotated[
    _Count,
    WrapValidator(lambda value, as_count: math.inf if _is_endless(value) else as_count(value)),
    PlainSerializer(lambda steps: "inf" if steps == math.inf else steps),
]
_Reward = Annotated[FiniteFloat, Field(ge=0, le=MAX_REWARD), BeforeValidator(_a_number)]
_Cells = tuple[tuple[_Whole, _Whole], ...]


class GameKeys(BaseModel):
    """A checked stag hunt. The fields are the keys of a game file."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    shape: tuple[_Count, _Count]
    horizon: _Horizon
    hunters: _Cells
    hares: _Cells = ()
    stags: _Cells = ()
    walls: _Cells = ()
    cost: Annotated[Literal["end", "path"], BeforeValidator(_folded)] = "end"
    hare_reward: _Reward = 1.0
    stag_reward: _Reward = 3.0
    stag_pays: Annotated[Literal["team", "each"], BeforeValidator(_folded)] = "team"
    quorum: Annotated[_Count, Field(le=MAX_AGENTS)] = 2
    stags_wander: Annotated[bool, BeforeValidator(_folded)] = False

    @model_validator(mode="after")
    def _check_layout(self) -> Self:
        rows, columns = self.shape
        check_limit("cells in the shape", rows * columns, MAX_CELLS)
        if not self.hunters:
            raise ValueError("hunters: a game needs at least one")
        check_limit("hunters", len(self.hunters), MAX_AGENTS)
        if self.horizon < math.inf:
            check_limit("horizon", self.horizon, MAX_HORIZON)
            check_limit("stags × horizon", len(self.stags) * self.horizon, MAX_STAG_STEPS)
        elif self.cost == "end":
            raise ValueError('an endless hunt has no last step to score; it needs cost = "path"')
        walls = set(self.walls)
        for key in ("walls", "hunters", "hares", "stags"):
            for index, cell in enumerate(getattr(self, key)):
                if not (0 <= cell[0] < rows and 0 <= cell[1] < columns):
                    raise ValueError(
                        f"{key}[{index}] = {list(cell)} is off the {rows}×{columns} grid "
                        "(cells are [row, column], from 0)"
                    )
                if key != "walls" and cell in walls:
                    raise ValueError(f"{key}[{index}] = {list(cell)} is in a wall")
        taken = set()
        for cell in (*self.hares, *self.stags):
            if cell in taken:
                raise ValueError(f"two prey are on the cell {list(cell)}; a cell holds one at most")
            taken.add(cell)
        return self


def checked_keys(given: dict[str, Any]) -> GameKeys:
    """Check a game's keys. Letter case does not matter, and ``map`` may draw the grid."""
    keys = _without_repeats((_folded(key), value) for key, value in given.items())
    known = [*GameKeys.model_fields, "map", "name"]
    for key in keys:
        if key not in known:
            raise ValueError(unknown("key", key, known))
    for key in keys.keys() & _MAP_KEYS.values():
        keys[key] = _plain_cells(key, keys[key])
    if "shape" in keys:
        keys["shape"] = _plain_pair("shape", keys["shape"], ("rows", "columns"))
    if "map" in keys:
        _add_map(keys, keys.pop("map"))
    if _is_endless(keys.get("horizon")):
        keys.setdefault("cost", "path")
    try:
        return GameKeys(**keys)
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise first["ctx"]["error"] from None
        key, *indices = map(str, first["loc"])
        if first["type"] == "missing" and not indices:
            raise ValueError(f"the key {key!r} is missing") from None
        problem = first["msg"].removeprefix("Value error, ").replace("Input should", "must")
        if first["type"] in ("missing", "too_long", "tuple_type"):
            indices = indices[:-1] if first["type"] == "missing" else indices
            pair = "[rows, columns]" if key == "shape" else "[row, column]"
            problem = f"must be {pair}" if indices or key == "shape" else f"must list {pair} cells"
        where = key + "".join(f"[{index}]" for index in indices)
        raise ValueError(f"{where} {problem}, got {first['input']!r:.80}") from None


def _plain_cells(key: str, cells: Any) -> Any:
    """Turn any container of cells into lists. What a file can hold is left to ``GameKeys``."""
    if isinstance(cells, str | dict) or not np.iterable(cells):
        return cells
    if isinstance(cells, np.ndarray) or (is_labelled(cells) and cells.ndim == 2):
        cells = as_array(key, cells, [CELL_AXES]).tolist()
    cells = listed(key, cells, ordered=key == "hunters")
    return [c if type(c) in (list, tuple) else _plain_pair(f"a cell of {key}", c) for c in cells]


def _plain_pair(name: str, pair: Any, labels: tuple[str, str] = CELL_AXES) -> Any:
    if isinstance(pair, str | dict) or not np.iterable(pair):
        return pair
    if isinstance(pair, np.ndarray) or is_labelled(pair):
        return as_array(name, pair, [labels]).tolist()
    return listed(name, pair)


def without_layout(keys: dict[str, Any]) -> dict[str, Any]:
    """Drop the keys that a map stands for."""
    return {key: value for key, value in keys.items() if key not in ("shape", *_MAP_KEYS.values())}


def _add_map(keys: dict[str, Any], drawing: Any) -> None:
    if isinstance(drawing, list | tuple) and all(isinstance(row, str) for row in drawing):
        drawing = "\n".join(drawing)
    if not isinstance(drawing, str):
        raise ValueError(f"map must be a text or a list of rows, got {drawing!r:.80}")
    rows = ["".join(line.split()) for line in drawing.splitlines() if line.strip()]
    if not rows:
        raise ValueError("map is empty")
    check_limit("cells in the map", len(rows) * len(rows[0]), MAX_CELLS)
    drawn: dict[str, Any] = {"shape": [len(rows), len(rows[0])]}
    for r, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise ValueError(f"map: row {r} has {len(row)} cells, but row 0 has {len(rows[0])}")
        for c, sign in enumerate(row):
            if sign not in _MAP_KEYS:
                raise ValueError(
                    f"map: {sign!r} at [{r}, {c}] is none of H (hunter), h (hare), S (stag), "
                    "# (wall) and . (open)"
                )
            if key := _MAP_KEYS[sign]:
                drawn.setdefault(key, []).append([r, c])
    for key, value in drawn.items():
        if np.array(keys.setdefault(key, value), object).tolist() != value:
            raise ValueError(f"{key} is given both as a key and in the map, and the two differ")


def _without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for key, value in pairs:
        if key in keys:
            raise ValueError(f"the key {key!r} is given twice")
        keys[key] = value
    return keys


def presets() -> list[str]:
    """Return the names of the built-in games."""
    return sorted(path.stem for path in PRESET_FOLDER.glob("*.toml"))


def find_game(source: str | Path) -> Path:
    """Return the file of a preset's name or of a path."""
    if isinstance(source, str) and source in presets():
        return PRESET_FOLDER / f"{source}.toml"
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if path.suffix or len(path.parts) > 1:
        raise FileNotFoundError(f"there is no game file {str(path)!r}")
    if isinstance(source, str) and source.lower() in presets():
        return find_game(source.lower())
    raise ValueError(unknown("game", str(source), presets()) + ", or give a .toml or .json file")


def _excerpt(text: str, message: str) -> str:
    """Quote the place that a parser's message names, so that invisible characters show."""
    place = re.search(r"line (\d+),? column (\d+)", message)
    if not place:
        return ""
    line, column = text.split("\n")[int(place[1]) - 1], int(place[2])
    return f", near {line[max(column - 25, 0) : column + 25]!r}"


def read_keys(path: Path) -> dict[str, Any]:
    """Parse a game file: JSON if its name ends in ``.json``, else TOML."""
    text, is_json = read_text(path, MAX_FILE_BYTES), path.suffix.lower() == ".json"
    if not text.strip():
        raise ValueError("the file is empty")
    try:
        keys = (
            json.loads(text, object_pairs_hook=_without_repeats) if is_json else tomllib.loads(text)
        )
    except (json.JSONDecodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        kind, excerpt = "JSON" if is_json else "TOML", _excerpt(text, str(error))
        raise ValueError(f"not valid {kind}: {error}{excerpt}") from None
    if not isinstance(keys, dict):
        raise ValueError(f"a game is an object of keys, got a {type(keys).__name__}")
    return _without_repeats((_folded(key), value) for key, value in keys.items())
