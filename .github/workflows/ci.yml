name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    container:
      # .ci/run installs Debian's PostgreSQL, Chromium and LaTeX.
      image: python:3.11-bookworm
      # The cluster tests make namespaces, Ray needs shared memory, and --init reaps the processes that tests kill.
      options: --privileged --shm-size=2g --init
    env:
      PIP_FIND_LINKS: https://download.pytorch.org/whl/cpu/torch/ # PyPI's torch brings gigabytes of CUDA
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The version comes from the history.
          persist-credentials: false
      - run: git config --system --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
