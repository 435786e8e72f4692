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
  # A hosted runner is Ubuntu with cgroup v2, so it cannot start the SSH test bed, and it lacks the real task
  # files and catalogs, which are not ours to ship. The tests that need either skip here and are listed in the
  # log. Only a plain `.ci/run`, on a machine that has both, runs them all.
  checks:
    name: Python ${{ matrix.python }}, without test beds or outside data
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.15"]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - id: old-python
        uses: actions/setup-python@v5
        with:
          python-version: "3.8"
          update-environment: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: requirements/dev.txt
      - run: .ci/run --no-beds
        env:
          ANYSKY_TEST_OLD_PYTHON: ${{ steps.old-python.outputs.python-path }}
