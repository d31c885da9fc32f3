# Copy this to .github/workflows/ in your app's repository. docs/how-to/gate.md explains the options.
# A push to main saves its results, and a pull request is compared with the newest of them.
name: Quality gate

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

# A newer push cancels the older run, so that its judges are not paid for.
concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      # It must list pytest, and spanjudge by a wheel or a git URL, since that is not on PyPI.
      - run: pip install -r requirements.txt

      - name: Fetch the baseline
        if: github.event_name == 'pull_request'
        uses: actions/cache/restore@v5
        with:
          path: baseline.jsonl
          key: spanjudge-baseline-${{ github.event.pull_request.base.sha }}
          restore-keys: spanjudge-baseline-

      - name: Judge the tests' traces
        env:
          # A pull request from a fork gets no secrets, so its judges fail the gate.
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: |
          baseline=()
          if [ -s baseline.jsonl ]; then baseline=(--baseline baseline.jsonl); fi
          spanjudge eval catalog.yaml --require 'faithfulness>=0.9' "${baseline[@]}" \
            --junit gate.xml --markdown "$GITHUB_STEP_SUMMARY" \
            -- pytest tests/agent > results.jsonl

      - name: Make these results the baseline
        if: github.event_name == 'push'
        run: cp results.jsonl baseline.jsonl

      - if: github.event_name == 'push'
        uses: actions/cache/save@v5
        with:
          path: baseline.jsonl
          key: spanjudge-baseline-${{ github.sha }}

      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: gate
          path: |
            gate.xml
            results.jsonl
