#!/usr/bin/env bash
# Every CUDA test, then the GPU benchmark beside release 2e0acb3. Arguments go to the benchmark, such as --data PATH.
# Run it in a clone, with tcup installed. Ray and MLflow are not needed.
set -euo pipefail
cd "$(dirname "$0")/.."
python3 -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no CUDA device")'
python3 -m pytest -m cuda -n 4 --dist load tests/latent tests/gdp

release=$(mktemp -d)
trap 'rm -rf "$release"' EXIT
git archive 2e0acb3 tcup trainables | tar -x -C "$release"
python3 benchmarks/gpu.py --release "$release" "$@"
