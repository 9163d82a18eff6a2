name: tests

on:
  push:
  pull_request:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  nox:
    name: ${{ matrix.session || 'default' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        # A push runs nox's default sessions, which are locked. The slow ones run weekly, or when asked for.
        session: >-
          ${{ fromJSON(
            (github.event_name == 'schedule' || github.event_name == 'workflow_dispatch')
            && '["floors", "newest", "installs", "endpoints", "twin", "programs", "docs", "neighbours",
                 "langgraph-server", "langgraph-tests", "agents-sdk-tests"]'
            || '[""]'
          ) }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the test of an upgrade installs the last release from the history
          persist-credentials: false
      - uses: astral-sh/setup-uv@v7
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - name: Install the databases (the runner has Chrome already)
        run: sudo apt-get update -qq && sudo apt-get install -y -qq postgresql pgbouncer
      - name: Let the coding agents be cut off from the network
        if: matrix.session == 'programs'
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: uv run nox ${SESSION:+--session "$SESSION"}
        env:
          SESSION: ${{ matrix.session }}
