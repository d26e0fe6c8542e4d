# Builds and tests the wheels of tritlab and of tritlab-runtime. pyproject.toml has cibuildwheel's settings for both.
name: wheels

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  wheel:
    name: ${{ matrix.package.name }} on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
        package:
          - { name: tritlab, folder: . }
          - { name: tritlab_runtime, folder: runtime }
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python -m pip install "cibuildwheel~=3.1"
      - run: python -m cibuildwheel ${{ matrix.package.folder }} --config-file pyproject.toml --archs native
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.package.name }}-${{ matrix.os }}
          path: wheelhouse/*.whl
          if-no-files-found: error
