"""How soon does each search reach the hypervolume that random search has at the end of its budget?

    python benchmarks/rl_search.py [--hours 4] [--seeds 8]
    python benchmarks/rl_search.py --collect SWEEP...      # writes rl_trials.csv from real sweeps

rl_trials.csv has real RL trials of `multiwoz-search`, epoch by epoch, on validation data. A forest that is
fitted to them stands in for training, and a search sees its predictions with noise. Costs are the table's.
"""

import argparse
import math
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import moocore
import numpy as np
import optuna
import pandas as pd
from ray.tune.search.optuna import OptunaSearch
from simulation import NO_PRIOR, History, Outcome, simulate
from sklearn.ensemble import ExtraTreesRegressor

from tcup.search import auto
from tcup.search.distributions import OptunaSpace
from tcup.search.spending import Spending
from tcup.spec.loading import load_spec
from tcup.spec.spec import Spec
from tcup.storage.sweep import SweepStorage

TABLE = Path(__file__).with_name("rl_trials.csv")
SCORES = ["success", "bleu", "audit_flags"]
NOISE = np.array([0.5, 0.1, 0])
"""About how far the scores of a settled trial move from one epoch to the next."""

ARMS = {
    "random": ({"sampler": "random", "early_stopping": False}, None),
    "OptunaSearch": ({}, None),
    "tpe": ({"sampler": "tpe", "early_stopping": False}, None),
    "auto": ({}, None),
    "auto, no prior": ({}, NO_PRIOR),
    "auto, no costs": ({}, (Spending, "costs", lambda self, rows: np.ones(len(rows)))),
    "auto, no survival": ({}, (auto.AutoSampler, "_survival_model", lambda self, reached: None)),
    "auto, no pruning": ({"early_stopping": False}, None),
}


def collect(folders: list[Path]) -> None:
    rows = []
    for folder in folders:
        state = SweepStorage.open(folder).read()
        for trial in state.trials.values():
            parent, run = state.chain(trial)
            about = {"sweep": folder.name, "trial": trial.id, **trial.params}
            costs = {
                "seconds": run.cpu_seconds / max(len(run.reports), 1),
                "parent_seconds": parent.cpu_seconds,
            }
            rows += [
                about | costs | {"epoch": each.step} | {name: each.metrics.get(name, 0) for name in SCORES}
                for each in run.reports
            ]
    pd.DataFrame(rows).to_csv(TABLE, index=False, float_format="%.4g")


class Training:
    def __init__(self, table: pd.DataFrame) -> None:
        self.names = [name for name in table if name.startswith(("sl.", "rl."))]
        table = table.fillna(0)  # A categorical latent has no Gaussian size.
        self.levels = {name: sorted(set(table[name])) for name in self.names if table[name].dtype != float}
        self.epochs = np.arange(1, table["epoch"].max() + 1)
        self.costs = table.groupby("sl.latent")[["seconds", "parent_seconds"]].median()
        x = [[*self.features(row), row["epoch"]] for row in table.to_dict("records")]
        self.scale = np.array([4, 1, 0.5])  # so that no score decides all the splits
        self.forest = ExtraTreesRegressor(32, min_samples_leaf=2, random_state=0)
        self.forest.fit(x, table[SCORES].to_numpy() / self.scale)

    def features(self, params: dict) -> list[float]:
        def feature(name: str) -> float:
            if name in self.levels:
                return self.levels[name].index(params[name])
            value = params.get(name, 0)
            return math.log(value) if name in ("rl.learning_rate", "rl.kl_weight") else value

        return list(map(feature, self.names))

    def outcome(self, params: dict, rng: np.random.Generator) -> Outcome:
        true = self.forest.predict([[*self.features(params), epoch] for epoch in self.epochs]) * self.scale
        true[:, 2] = true[:, 2] >= 0.5
        seen = [dict(zip(SCORES, each, strict=True)) for each in true + NOISE * rng.normal(size=true.shape)]
        for each in seen:
            each["combined"] = each["success"] + each["bleu"]
        seconds, parent_seconds = self.costs.loc[params["sl.latent"]]
        return Outcome(seen, true[:, :2] * (1 - true[:, 2:]), seconds * len(seen), parent_seconds)


def stock(spec: Spec, training: Training, rng: np.random.Generator) -> History:
    """Ray Tune's OptunaSearch, which is told the last scores, with a whole chain in each trial."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space = OptunaSpace(spec.space)
    search = OptunaSearch(
        space.suggest,
        metric=list(spec.objectives),
        mode=list(spec.objectives.values()),
        points_to_evaluate=[space.encode(spec.point({}).params)],
        seed=spec.seed,
    )
    history, spent = History(), 0.0
    while spent < spec.time_budget:
        name = str(len(history.points))
        outcome = training.outcome(search.suggest(name), rng)
        search.on_trial_complete(name, outcome.observed[-1])
        spent += outcome.seconds + outcome.parent_seconds
        history.points.append(outcome.points)
        history.seconds.append(spent)
    return history


def volumes(arm: str, training: Training, seed: int, times: np.ndarray) -> np.ndarray:
    """The hypervolume above the floors at each of the times."""
    (settings, change), rng = ARMS[arm], np.random.default_rng(seed)
    spec = load_spec("multiwoz-search", settings | {"seed": seed, "time_budget": float(times[-1])})
    with ExitStack() as stack:
        if change:
            stack.enter_context(patch.object(*change, create=change is NO_PRIOR))
        if arm == "OptunaSearch":
            history = stock(spec, training, rng)
        else:
            history = simulate(spec, lambda trial: training.outcome(trial.params, rng))
    floors = list(spec.floors.values())
    ended = np.searchsorted(history.seconds, times, "right")
    points = (np.maximum(np.vstack([floors, *history.points[:count]]), floors) for count in ended)
    return np.array([moocore.hypervolume(each, floors, maximise=True) for each in points])


def rank_correlations(table: pd.DataFrame) -> None:
    """Among the trials of random search, which ran to their ends."""
    own = table[table["sweep"] == "random"]
    for name in SCORES[:2]:
        scores = own.pivot(index="trial", columns="epoch", values=name).dropna()
        found = scores.corr("spearman").iloc[-1]
        print(
            f"{name}, {len(scores)} trials; Spearman with the last epoch:", *(f"{each:.2f}" for each in found)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--collect", type=Path, nargs="+", metavar="SWEEP")
    parser.add_argument("--arms", nargs="+", default=list(ARMS)[1:], choices=list(ARMS)[1:])
    parser.add_argument("--hours", type=float, default=4, help="of CPU")
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--quick", action="store_true", help="only show that it runs")
    options = parser.parse_args()
    if options.collect:
        return collect(options.collect)
    if options.quick:
        options.arms, options.seeds, options.hours = ["OptunaSearch", "auto, no costs"], 2, 0.7
    table = pd.read_csv(TABLE)
    rank_correlations(table)
    training, times, target = Training(table), np.linspace(0.01, 1, 100) * 3600 * options.hours, None
    for arm in ["random", *options.arms]:
        curves = np.array([volumes(arm, training, seed, times) for seed in range(options.seeds)])
        mean, error = curves.mean(axis=0), curves.std(axis=0, ddof=1) / math.sqrt(options.seeds)
        target = mean[-1] if target is None else target
        low, share, high = (
            f"{np.argmax(each >= target) + 1}%" if each[-1] >= target else "never"
            for each in (mean + error, mean, mean - error)
        )
        print(f"{arm:18} {mean[-1]:.1f} ± {error[-1]:.1f}; random's at {share} ({low} to {high})", flush=True)
    return None


if __name__ == "__main__":
    main()
