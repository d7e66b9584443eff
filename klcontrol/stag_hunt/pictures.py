"""A stag hunt as SVG for notebooks and as pixels for the environment, with no plotting library."""

from collections import Counter
from html import escape

import numpy as np
from numpy.typing import NDArray

from inference.support.arrays import Ints
from klcontrol.stag_hunt.files import GameKeys

_WALL, _LINE, _HARE, _STAG, _HUNTER = "5b636b", "e1e5e9", "e69f00", "0072b2", "1c2024"
_SIDE = 320  # pixels, unless cells would get too small
_MOST_SHAPES = 20_000
_STAR = "m0-.45 .11.3h.32l-.25.21.09.31-.27-.18-.27.18.09-.31-.25-.21h.32z"
_DIAMOND = "m0-.3 .3.3-.3.3-.3-.3z"
_SQUARE = "m-.5-.5h1v1h-1z"


def html_picture(game: GameKeys, name: object) -> str:
    """Return the game's start as a figure with a caption. A huge game gets the caption only."""
    pays = " each" if game.stag_pays == "each" else ""
    caption = (
        f"<b>{escape(str(name))}</b>: {game.shape[0]}×{game.shape[1]}, horizon {game.horizon}, "
        f"{game.cost} cost<br>● hunters: {len(game.hunters)}&emsp;"
        f'<span style="color:#{_HARE}">◆</span> hares: {len(game.hares)}, '
        f"paying {game.hare_reward:g}&emsp;"
        f'<span style="color:#{_STAG}">★</span> {"wandering " * game.stags_wander}'
        f"stags: {len(game.stags)}, "
        f"paying {game.stag_reward:g}{pays} to a quorum of {game.quorum}"
    )
    shapes = sum(map(len, (game.walls, game.hares, game.stags, game.hunters)))
    picture = _svg(game) if shapes <= _MOST_SHAPES else ""
    # The class keeps MathJax away from dollar signs in the name.
    return f'<div class="tex2jax_ignore mathjax_ignore">{picture}<div>{caption}</div></div>'


def _svg(game: GameKeys) -> str:
    rows, columns = game.shape
    cell = min(44, max(_SIDE / max(game.shape), min(14, 600 / max(game.shape))))
    box = f"M-.5-.5h{columns}v{rows}h-{columns}z"
    parts = [f'<path d="{box}" fill="white" stroke="#{_WALL}" stroke-width="{2 / cell:.3g}"/>']
    if cell >= 10:
        lines = [f"M-.5 {r - 0.5}h{columns}" for r in range(1, rows)]
        lines += [f"M{c - 0.5}-.5v{rows}" for c in range(1, columns)]
        parts.append(
            f'<path d="{"".join(lines)}" stroke="#{_LINE}" stroke-width="{1 / cell:.3g}"/>'
        )
    for cells, outline, color in (
        (game.walls, _SQUARE, _WALL),
        (game.hares, _DIAMOND, _HARE),
        (game.stags, _STAR, _STAG),
    ):
        path = "".join(f"M{c} {r}{outline}" for r, c in cells)
        # On a fine grid an outline keeps the shapes visible.
        width = max(0.0, 5 / cell - 0.6) if outline != _SQUARE else 0.0
        parts.append(
            f'<path d="{path}" fill="#{color}" stroke="#{color}" stroke-width="{width:.3g}"/>'
        )
    for (r, c), count in Counter(game.hunters).items():
        parts.append(f'<circle cx="{c}" cy="{r}" r="{max(0.22, 2 / cell):.3g}" fill="#{_HUNTER}"/>')
        if count > 1 and cell >= 20:
            look = 'font-size=".3" fill="white" text-anchor="middle"'
            parts.append(f'<text x="{c}" y="{r + 0.1}" {look}>{count}</text>')
    size = f'width="{columns * cell:.0f}" height="{max(rows * cell, 1):.0f}"'
    return f'<svg {size} viewBox="-.5 -.5 {columns} {rows}" role="img">{"".join(parts)}</svg>'


def rgb_picture(game: GameKeys, positions: Ints) -> NDArray[np.uint8]:
    """Return (height, width, 3) pixels: prey fill their cells, hunters (M, 2) are dark discs.

    A disc grows with the number of hunters on its cell. Stags that wander follow in ``positions``.
    """
    hunters, wandering = np.split(positions, [len(game.hunters)])
    stags = wandering.tolist() or game.stags
    cell = int(np.clip(_SIDE // max(game.shape), 1, 48))
    colors = np.full((*game.shape, 3), 255, np.uint8)
    for cells, color in ((game.walls, _WALL), (game.hares, _HARE), (stags, _STAG)):
        colors[tuple(np.array(cells, int).reshape(-1, 2).T)] = _rgb(color)
    pixels = colors.repeat(cell, axis=1).repeat(cell, axis=0)
    if cell >= 8:
        pixels[::cell] = pixels[:, ::cell] = _rgb(_LINE)
    across = (np.arange(cell) + 0.5) / cell - 0.5
    distance = np.hypot(across[:, None], across)
    for (r, c), count in Counter(map(tuple, hunters.tolist())).items():
        disc = distance <= max(min(0.24 * count**0.5, 0.46), distance.min())
        pixels[r * cell : (r + 1) * cell, c * cell : (c + 1) * cell][disc] = _rgb(_HUNTER)
    return pixels


def _rgb(color: str) -> list[int]:
    return list(bytes.fromhex(color))
