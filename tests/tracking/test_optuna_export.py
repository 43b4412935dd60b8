import optuna
import pytest

from tcup.errors import InputError
from tcup.storage.schema import Revision
from tcup.tracking.optuna_export import export_study, export_to


def exported(sweep):
    return optuna.load_study(study_name=None, storage=export_to(sweep.storage, "study.db"))


def results(study):
    return [(trial.state.name, trial.values) for trial in study.trials]


def test_optuna_is_told_the_best_checkpoint_and_not_the_last(sweep_here, tmp_path):
    state = sweep_here("trials=1", "rl.epochs=3", "rl.script=[[49, 10], [89, 9], [19, 8]]")
    storage = f"sqlite:///{tmp_path}/study.db"
    [told] = optuna.load_study(study_name=export_study(state, storage), storage=storage).trials
    assert told.values == [89, 9]
    assert told.params == state.trials[0].params
    assert state.chosen(state.trials[0]).step == 2


def test_a_trial_lasts_as_long_as_its_stages_ran(sweep):
    sweep.trial(0, "complete", [(49, 8)], seconds=12, updated=4e9)
    [trial] = exported(sweep).trials
    assert (trial.duration.total_seconds(), trial.datetime_complete.timestamp()) == (30 + 12, 4e9)


def test_a_flag_and_a_missed_floor_are_violated_constraints(sweep):
    sweep.revise(floors={"bleu": 5})
    for number, scores in enumerate([(50, 8), (90, 3), (95, 9)]):
        state = sweep.trial(number, "complete", [scores])
    assert [trial.number for trial in exported(sweep).best_trials] == [2]
    sweep.storage.set_flagged(state.chosen(state.trials[2]), True)
    study = exported(sweep)
    assert [(each.constraints["bleu"], each.constraints["audit"]) for each in study.trials] == [
        (-3, 0),
        (2, 0),
        (-4, 1),
    ]
    assert [trial.number for trial in study.best_trials] == [0]


@pytest.mark.parametrize("retried", [False, True])
def test_a_second_export_follows_the_sweep_and_keeps_what_the_user_added(retried, sweep, folder):
    def note_key():
        study_id = storage.get_study_id_from_name(study.study_name)
        return (
            study_id,
            f"dashboard:{storage.get_trial_id_from_study_id_trial_number(study_id, 1)}:note_str:0",
        )

    study, storage = exported(sweep), optuna.storages.RDBStorage("sqlite:///study.db")
    study.set_user_attr("owner", "ada")
    study.add_trial(optuna.trial.create_trial(values=[1, 2]))
    storage.set_study_system_attr(*note_key(), "needs more memory")
    if retried:
        sweep.trial(1, "complete", [(60, 7)])
    sweep.trial(2, "pruned", [(5, 5)])

    study = exported(sweep)
    second = ("COMPLETE", [60, 7]) if retried else ("FAIL", None)
    assert results(study) == [("COMPLETE", [89, 6]), second, ("COMPLETE", [1, 2]), ("PRUNED", None)]
    study_id, key = note_key()
    assert (study.user_attrs, storage.get_study_system_attrs(study_id)[key]) == (
        {"owner": "ada"},
        "needs more memory",
    )


def test_a_revision_changes_the_objectives_and_loses_no_parameter(sweep, folder):
    exported(sweep)
    old = sweep.storage.config.spec
    narrower = old | {"rl": {"rate": {"uniform": [0.5, 1]}}}
    sweep.revise(
        objectives={"bleu": "min"}, spec=narrower, revisions=[Revision(spec=old, trials=2, changes=[])]
    )
    study = exported(sweep)
    assert (study.metric_names, study.direction.name, study.best_value) == (["bleu"], "MINIMIZE", 6)
    assert [trial.params for trial in study.trials] == [{"rl.rate": 0.0}, {"rl.rate": 0.1}]

    study.add_trial(optuna.trial.create_trial(value=1))
    sweep.revise(objectives={"success": "max"})
    with pytest.raises(InputError, match="you added trials"):
        exported(sweep)


def test_a_copy_with_trials_of_its_own_gets_a_study_of_its_own(sweep, folder, tmp_path):
    branch = sweep.copy(tmp_path / "branch")
    states = sweep.trial(2, "complete", [(40, 4)]), branch.trial(2, "complete", [(50, 5)])
    url = f"sqlite:///{tmp_path}/study.db"
    names = [export_study(state, url) for state in states * 2]
    assert names[:2] == names[2:]
    assert [optuna.load_study(study_name=name, storage=url).trials[-1].values for name in names[:2]] == [
        [40, 4],
        [50, 5],
    ]


def test_choices_that_compare_equal_stay_apart(sweep):
    sweep.revise(spec=sweep.storage.config.spec | {"rl": {"rate": {"choice": [0, 0.0, 0.1]}}})
    sweep.trial(0, "complete", [(40, 4)])
    assert exported(sweep).trials[0].params == {"rl.rate": "0.0"}
