# Runs the README's main job and its tests on each platform, and keeps the records. This workflow has never been run.
name: platforms

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: The main job
        run: python harness/tg128.py -k bitstate,int8 -p 512 --results records
      - name: Logits against stock
        run: python harness/parity.py demo -k bitstate,int8 --results records
      - name: The tests
        if: ${{ !cancelled() }}
        run: python harness/check.py
      - uses: actions/upload-artifact@v5
        if: ${{ !cancelled() }}
        with:
          name: records-${{ matrix.runner }}
          path: records
          if-no-files-found: error
