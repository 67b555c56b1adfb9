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
    name: Postgres ${{ matrix.postgres }}, ClickHouse ${{ matrix.clickhouse }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { postgres: 14, clickhouse: embedded }
          - { postgres: 18, clickhouse: embedded }
          - postgres: 18
            clickhouse: server
            image: clickhouse/clickhouse-server:26.7
            url: http://walhouse:walhouse@127.0.0.1:8123/walhouse
    env:
      WALHOUSE_POSTGRES_VERSION: ${{ matrix.postgres }}
      WALHOUSE_TEST_CLICKHOUSE_URL: ${{ matrix.url }}
    services:
      # A service with an empty image is not started.
      clickhouse:
        image: ${{ matrix.image || '' }}
        env:
          CLICKHOUSE_DB: walhouse
          CLICKHOUSE_USER: walhouse
          CLICKHOUSE_PASSWORD: walhouse
          CLICKHOUSE_DEFAULT_ACCESS_MANAGEMENT: 1
        ports:
          - 127.0.0.1:8123:8123
        options: >-
          --ulimit nofile=262144:262144
          --health-cmd "wget -q --spider http://127.0.0.1:8123/ping"
          --health-interval 5s
          --health-retries 24
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          # One test runs an earlier release, which it takes from the history.
          fetch-depth: 0
      - uses: actions/setup-node@v5
        with:
          node-version: 24
          cache: npm
      - name: Install micromamba, which fetches Postgres
        uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      # The tests of the stack run SST in a network namespace, and would be skipped without one.
      - name: Allow user namespaces
        run: |
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          unshare --map-root-user --net true
      - run: .ci/run
