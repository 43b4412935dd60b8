"""The view of MLflow's runs table that `tcup ui` links to: the sweep's runs, with the columns that matter."""

import json
from collections.abc import Mapping
from typing import Any

from tcup.spec import space
from tcup.storage.state import SweepState
from tcup.tracking.content import safe_name, split_prefix, sweep_filter

_LONGEST_STATE = 5000


def view_state(state: SweepState) -> str:
    """Sorted by a metric, the table lists nested runs too. Only variants have `seeds`, so they come first."""
    config, trials = state.config, state.trials.values()
    scores = [split_prefix(config) + name for name in config.objectives]
    if any(trial.variant is not None for trial in trials):
        scores = [f"test/{name}{part}" for name in config.objectives for part in ("", "_difference")] + scores
        named = dict.fromkeys(name for trial in trials for name in trial.params)
        params = [name for name in named if len({repr(trial.params.get(name)) for trial in trials}) > 1]
        order: dict[str, Any] = {"orderByKey": _column("metrics", "seeds"), "orderByAsc": False}
    else:
        params = [name for name, *_ in space.ranges({s.name: config.spec.get(s.name) for s in config.stages})]
        best_is_lowest = next(iter(config.objectives.values())) == "min"
        order = {"orderByKey": _column("metrics", scores[0]), "orderByAsc": best_is_lowest}
    columns = [_column("metrics", name) for name in scores] + [_column("tags", "pareto")]
    columns += [_column("params", name) for name in params]
    view = {
        "searchFilter": sweep_filter(config.id),
        **order,
    }
    while len(text := json.dumps(view | _layout(columns))) > _LONGEST_STATE:
        columns.pop()
    return text


def _layout(columns: list[str]) -> dict[str, Any]:
    """Each column is wide enough for its name."""
    widths = {column: 8 * len(column) - 30 for column in columns}
    return {"selectedColumns": columns, "columnOrder": columns, "columnWidths": widths}


def _column(kind: str, name: str) -> str:
    return f"{kind}.`{safe_name(name)}`"


def page(ids: Mapping[str, Any]) -> str:
    """The part of the address that follows the server's. `ids` is as in tracking.json."""
    if not ids.get("experiment"):
        return ""
    view = f"&viewStateShareKey={ids['view']}" if ids.get("view") else ""
    return f"/#/experiments/{ids['experiment']}/runs?workflowType=machine_learning{view}"
