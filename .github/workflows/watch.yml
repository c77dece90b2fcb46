# Checks new releases, bisects what got worse, and keeps an issue for each regression. The job that
# runs the releases gets only read-only logins. See docs/watch.md.
#
# Other repositories can call this workflow. `uses: ./` would then look in the caller's repository,
# so each job checks out the commit of driftbisect that this file comes from.
name: watch

on:
  schedule:
    - cron: "43 */6 * * *"
  workflow_dispatch:
  workflow_call:
    secrets:
      SLACK_WEBHOOK_URL:
        description: The URL of a Slack incoming webhook
        required: false
      TEAMS_WEBHOOK_URL:
        description: The URL of a Teams Workflows webhook
        required: false
      # The releases under test can read these.
      READ_ONLY_INDEX_URL:
        description: The package index for stacks, in place of the default
        required: false
      READ_ONLY_NETRC:
        description: The text of a .netrc file with logins for other indexes
        required: false
      READ_ONLY_GIT_TOKEN:
        description: A token for private git dependencies on this server
        required: false
      READ_ONLY_HF_TOKEN:
        description: A Hugging Face token for a gated or private model
        required: false

permissions: {}

concurrency:
  group: driftbisect-watch

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
    outputs:
      plan: ${{ steps.plan.outputs.plan }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Check out driftbisect
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ job.workflow_repository }}
          ref: ${{ job.workflow_sha }}
          path: .driftbisect
          persist-credentials: false
      - id: plan
        uses: ./.driftbisect
        with:
          command: ci plan-watch driftbisect-out/watch.json
          github-token: ${{ github.token }}
          artifact: state-before

  watch:
    needs: plan
    runs-on: ${{ fromJSON(needs.plan.outputs.plan).runner }}
    timeout-minutes: 300
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Check out driftbisect
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ job.workflow_repository }}
          ref: ${{ job.workflow_sha }}
          path: .driftbisect
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: state-before
          path: driftbisect-out
      - uses: ./.driftbisect
        with:
          command: watch --state driftbisect-out/watch.json
          arguments: --device=${{ fromJSON(needs.plan.outputs.plan).device }}
          artifact: watch
          index-url: ${{ secrets.READ_ONLY_INDEX_URL }}
          netrc: ${{ secrets.READ_ONLY_NETRC }}
          git-token: ${{ secrets.READ_ONLY_GIT_TOKEN }}
          hub-token: ${{ secrets.READ_ONLY_HF_TOKEN }}

  publish:
    needs: watch
    # Also after a failure: the state holds every release that was finished.
    if: ${{ !cancelled() && needs.watch.result != 'skipped' }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: write # to keep the state on its branch
      issues: write # to open, update and close issues
    steps:
      - name: Check out driftbisect
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ job.workflow_repository }}
          ref: ${{ job.workflow_sha }}
          path: .driftbisect
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: watch
          path: ${{ runner.temp }}/watch
      - uses: ./.driftbisect
        with:
          command: ci publish
          arguments: ${{ runner.temp }}/watch/watch.json
          github-token: ${{ github.token }}
          slack-webhook: ${{ secrets.SLACK_WEBHOOK_URL }}
          teams-webhook: ${{ secrets.TEAMS_WEBHOOK_URL }}
          artifact: ""
