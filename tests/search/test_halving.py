from tcup.search.searcher import Search
from tcup.spec.loading import load_spec


def states(state):
    return [state.status(trial) for trial in state.trials.values()]


def test_a_stage_that_falls_behind_is_pruned_at_its_rung_and_a_shared_one_never(planning, sweep_here, toy):
    scripts = [[[level, level]] * 4 for level in (50, 60, 70, 10, 80)]
    settings = (
        "early_stopping=true",
        "sampler=grid",
        "rl.kl_weight=0",
        "rl.replay_fraction=0",
        "sl.latent={kind: gaussian}",
    )
    state = sweep_here(*settings, f"rl.script={{choice: {scripts}}}")
    assert states(state) == ["complete", "complete", "complete", "pruned", "complete"]
    assert [len(state.current(trial).reports) for trial in state.trials.values()] == [4, 4, 4, 1, 4]
    resumed = Search(load_spec(toy, [*settings, "sampler=tpe"]), state)
    for trial in state.trials.values():
        resumed.tell(trial, state)
    assert [bool(result.points) for result in resumed.history.results] == [True, True, True, False, True]
    with planning("early_stopping=true", out="fresh") as planner:
        assert planner.next_job(slots=1).halving is None
