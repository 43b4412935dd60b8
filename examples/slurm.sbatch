#!/bin/bash
# Runs a sweep on the nodes of a Slurm job. Submit it from a shell in which tcup's environment is active.
# Its arguments are those of `tcup sweep`, and every node must mount the --out folder:
#
#   sbatch examples/slurm.sbatch multiwoz --set resources.gpus=1 --data MultiWOZ_2.1.zip --out "$SCRATCH/first"
#
#SBATCH --job-name=tcup --nodes=4 --gpus-per-node=4 --time=4:00:00
#SBATCH --ntasks-per-node=1 --exclusive --mem=0
#SBATCH --requeue --open-mode=append --signal=B:USR1@60
set -eu
: "${1:?give the arguments of tcup sweep}"

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN
export RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO=1 # A stage that asked for no GPU then sees none.
ray start --head --port=6379 --include-dashboard=false --disable-usage-stats

# Each other node joins the head, prints its name, and sleeps until the job ends. If one fails, srun ends all.
# --exclude takes Slurm's name for this node, which need not be its host name.
workers=$((SLURM_JOB_NUM_NODES - 1))
if ((workers > 0)); then
  exec 3< <(
    srun --nodes=$workers --ntasks=$workers --cpus-per-task="$SLURM_CPUS_ON_NODE" \
      --exclude="$SLURMD_NODENAME" --kill-on-bad-exit \
      bash -c "ray start --address=$(hostname):6379 >&2 && hostname && exec sleep infinity"
  )
fi
for ((joined = 0; joined < workers; joined++)); do
  if ! read -r -t "${JOIN_SECONDS:-600}" -u 3 worker; then
    echo "error: only $joined of $workers workers have joined Ray" >&2
    exit 1
  fi
  echo "The worker $worker has joined Ray."
done

tcup sweep "$@" --address auto &
sweep=$!

# Slurm sends USR1 shortly before the time limit, and TERM when it cancels, preempts or requeues the job.
trap 'kill -USR1 $sweep || true' USR1
trap 'kill -TERM $sweep || true' TERM
while kill -0 $sweep 2>/dev/null; do wait $sweep || true; done # A signal cuts `wait` short.
status=0
wait $sweep || status=$?

if ((status == 128 + $(kill -l USR1))); then
  echo "The time limit is near. The job is requeued, and will resume the sweep."
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
