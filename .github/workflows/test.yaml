name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0  # the tests build the first release from the history, and pip clones it
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: .ci/run
