import optuna

from tcup.tracking.optuna_export import export_study


def test_optuna_is_told_the_best_checkpoint_and_not_the_last(sweep_here, tmp_path):
    state = sweep_here("trials=1", "rl.epochs=3", "rl.script=[[49, 10], [89, 9], [19, 8]]")
    storage = f"sqlite:///{tmp_path}/study.db"
    [told] = optuna.load_study(study_name=export_study(state, storage), storage=storage).trials
    assert told.values == [89, 9]
    assert told.params == state.trials[0].params
    assert state.chosen(state.trials[0]).step == 2
