#!/usr/bin/env bash
# The models' CUDA tests, then RL trials an hour beside plain PyTorch. Arguments go to training.py, such as --data PATH.
# It needs tcup's dependencies and pytest, but not Ray, MLflow or the git history.
set -euo pipefail
cd "$(dirname "$0")/.."
python3 -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no CUDA device")'
status=0
python3 -m pytest -m cuda -n 4 --dist load tests/latent tests/nets tests/gdp tests/dialogue || status=$?
python3 benchmarks/training.py --device cuda --families gaussian --packs 16 256 "$@"
exit "$status"
