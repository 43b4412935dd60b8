"""For tests that stand in for a backend, and take a scheduler through its jobs one by one."""

from tcup.execution.job import StageFailure, Worker
from tcup.execution.runner import run_job


def work(scheduler, job):
    return run_job(job, scheduler.plan.worker_env(), Worker(disposable=False))


def run_next(scheduler, slots=1):
    job = scheduler.next_job(slots)
    if job:
        try:
            work(scheduler, job)
        except StageFailure as failure:
            scheduler.job_finished(job.key, failure)
        else:
            scheduler.job_finished(job.key)
    return job


def run_the_rest(scheduler):
    while run_next(scheduler):
        pass


def statuses(state):
    return [state.status(trial) for trial in state.trials.values()]


def curves(state):
    return {
        key: (run.state, run.error, run.kept, [(each.step, each.metrics) for each in run.reports])
        for key, run in state.stages.items()
    }


def scripted(*scripts):
    """Overrides for the toy: one trial for each script of RL scores, in this order."""
    fixed = ["sl.latent={kind: gaussian}", "rl.kl_weight=0", "rl.replay_fraction=0", "sampler=grid"]
    starts = ", ".join(f"{{rl.script: {each}}}" for each in scripts[1:])
    return (
        *fixed,
        f"rl.epochs={len(scripts[0])}",
        f"rl.script={{choice: {list(scripts)}}}",
        f"start=[{starts}]",
    )
