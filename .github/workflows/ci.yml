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

defaults:
  run:
    shell: bash

jobs:
  check:
    name: ${{ matrix.script }}, ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        include:
          - { script: run, os: ubuntu-latest, python: "3.11" }
          - { script: run, os: ubuntu-latest, python: "3.13" }
          - { script: run, os: macos-latest, python: "3.12" }
          - { script: run, os: windows-latest, python: "3.12" }
          - { script: lowest, os: ubuntu-latest, python: "3.11" }
          - { script: install, os: ubuntu-latest, python: "3.12" }
          - { script: install, os: macos-latest, python: "3.12" }
          - { script: install, os: windows-latest, python: "3.12" }
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
        with:
          python-version: ${{ matrix.python }}
      - if: runner.os == 'macOS' && matrix.script == 'run'
        name: Install the OpenMP library that XGBoost needs
        run: brew install libomp
      - run: .ci/${{ matrix.script }}
