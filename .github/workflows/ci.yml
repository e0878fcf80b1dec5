name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  all:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    # The testbed makes its hosts from namespaces, and installs Debian 12's schedulers.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: rustup component add clippy rustfmt
      - run: .ci/run
        env:
          CHECK_ADVISORIES: 1
