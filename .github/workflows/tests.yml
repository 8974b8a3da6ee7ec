name: Tests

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
  # Real hardware and real systems, for which `.ci/run` has only Wine and qemu.
  platforms:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      # Not the `dev` extra, some of whose oracles exist only for Linux.
      - run: python -m pip install . ai-edge-litert==2.4.1 hypothesis pytest pytest-xdist
      - name: Run the installed commands
        run: |
          lowlite run examples/digits.tflite examples/digit.png --labels examples/labels.txt
          lowlite diff examples/digits.tflite
          lowlite compile examples/digits.tflite -o app.lowlite
          LOWLITE_COMPILED=app.lowlite lowlite exec python -c \
            "import tensorflow as tf; tf.lite.Interpreter('examples/digits.tflite').allocate_tensors()"
      - run: python -m pytest -n auto tests/api tests/exec tests/runtime tests/stored

  everything:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      # With CI unset, a test whose emulator or cross-compiler is missing is skipped.
      - run: env -u CI make PYTHON=python lint test demo
