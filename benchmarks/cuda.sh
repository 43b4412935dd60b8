#!/usr/bin/env bash
# The CUDA tests and the speed benchmark, on a machine that has a GPU build of torch.
# It needs numpy, pydantic, pyyaml, rapidfuzz, sacrebleu, sacremoses, safetensors, pytest and hypothesis,
# and not tcup itself. Arguments go to the benchmark, such as --data PATH.
set -euo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}
python3 -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no CUDA device")'
python3 -m pytest -m cuda tests/latent
python3 benchmarks/training.py --device cuda --steps 30 "$@"
