# Builds the platform wheels for a tag, and keeps them with the run. This workflow has never been run.
name: wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        include:
          # An old glibc, so that the wheel installs on every distribution since.
          - { runner: ubuntu-24.04, container: quay.io/pypa/manylinux_2_28_x86_64, python: python3.12 }
          - { runner: ubuntu-24.04-arm, container: quay.io/pypa/manylinux_2_28_aarch64, python: python3.12 }
          - { runner: macos-15, python: python3 }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    env:
      MACOSX_DEPLOYMENT_TARGET: "14.0"
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5  # for the chat page
        with:
          node-version: 24
      - run: ${{ matrix.python }} harness/wheel.py
      - name: Chat from the wheel, with no compiler
        run: |
          ${{ matrix.python }} -m venv /tmp/bare
          /tmp/bare/bin/pip install dist/*.whl
          PATH=/tmp/bare/bin bitstate chat demo -p Hello -n 8 </dev/null
      - uses: actions/upload-artifact@v5
        with:
          name: wheel-${{ matrix.runner }}
          path: dist/*.whl
