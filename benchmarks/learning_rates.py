"""Choose the default learning rates: ``python benchmarks/learning_rates.py [LAYOUTS]``.

Each of the thesis's learners trains once at each rate on each random layout, with the default
budget. Its default is the rate with the least geometric mean of reverse KL + 0.01. On that scale a
game at small λ, whose KLs are tens of nats, counts no more than one at large λ. No preset is used.
"""

import sys
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from natural import random_layout

from comparisons import evaluate
from policy_gradient import CONTROLS, train

RATES = (0.03, 0.1, 0.2, 0.3, 1.0, 3.0, 10.0, 30.0)
LAMS = (0.1, 0.2, 0.5, 1.0, 2.0)
NEGLIGIBLE_NATS = 0.01


def graded(seed: int) -> list[dict[str, Any]]:
    game, lam, rows = random_layout(seed), LAMS[seed % len(LAMS)], []
    for method, control, rate in product(("reinforce", "ce"), CONTROLS, RATES):
        policy = train(game, lam, method, control, learning_rate=rate, rng=seed).policy
        kl = evaluate(policy, game, lam, rng=seed).reverse_kl
        rows.append({"method": method, "control": control, "rate": rate, "kl": kl})
    return rows


def main(layouts: int = 60) -> None:
    runs = pd.concat(map(pd.DataFrame, Parallel(-1)(map(delayed(graded), range(layouts)))))
    runs["log_kl"] = np.log(runs["kl"] + NEGLIGIBLE_NATS)
    table = np.exp(runs.pivot_table("log_kl", ["method", "control"], "rate"))
    print(table.assign(best=table.idxmin(axis=1)).to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
