# Runs the cells of version_matrix.toml: their own suite on pull requests, and the full suite once
# a week or on demand. Make "gate" the required check. See docs/workflows.md.
#
# Other repositories can call this workflow. `uses: ./` would then look in the caller's repository,
# so each job checks out the commit of driftbisect that this file comes from.
name: matrix

on:
  pull_request:
  merge_group:
  schedule:
    - cron: "17 3 * * 0"
  workflow_dispatch:
  workflow_call:
    inputs:
      submodules:
        description: Check out submodules, for a stack that requires one
        type: boolean
        default: false
      lfs:
        description: Check out Git LFS files, such as a model or a wheel
        type: boolean
        default: false
    secrets: # the releases under test can read these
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
  group: driftbisect-matrix-${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 10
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
          command: ci plan
          artifact: ""

  cell:
    name: ${{ matrix.label }}
    needs: plan
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.plan) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 180
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0 # the base's lock file and matrix file are read from its commit
          submodules: ${{ inputs.submodules && 'recursive' || 'false' }}
          lfs: ${{ inputs.lfs || false }}
          token: ${{ inputs.submodules && secrets.READ_ONLY_GIT_TOKEN || github.token }}
          persist-credentials: false
      - name: Check out driftbisect
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ job.workflow_repository }}
          ref: ${{ job.workflow_sha }}
          path: .driftbisect
          persist-credentials: false
      - uses: ./.driftbisect
        with:
          command: matrix
          arguments: |
            ${{ matrix.cell }}
            --device=${{ matrix.device }}
            --suite=${{ matrix.suite }}
          artifact: cell-${{ matrix.cell }}
          index-url: ${{ secrets.READ_ONLY_INDEX_URL }}
          netrc: ${{ secrets.READ_ONLY_NETRC }}
          git-token: ${{ secrets.READ_ONLY_GIT_TOKEN }}
          hub-token: ${{ secrets.READ_ONLY_HF_TOKEN }}

  junit:
    needs: cell
    if: ${{ !cancelled() && needs.cell.result != 'skipped' }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      checks: write # to show the cases as a check
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: cell-*
          path: reports
      - uses: mikepenz/action-junit-report@d9f48fc87bc235f7e214acf696ca5abc0a986f16 # v6.4.2
        with:
          check_name: cases
          report_paths: reports/**/junit.xml
          fail_on_failure: true
          fail_on_parse_error: true
          require_tests: true
          annotations_limit: 50
          # Creating a check takes a write token, which forks and Dependabot may not have.
          annotate_only: >-
            ${{ github.event_name == 'pull_request'
            && (github.event.pull_request.head.repo.full_name != github.repository
            || github.event.pull_request.user.type == 'Bot') }}

  gate:
    needs: [plan, cell]
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: read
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
          pattern: cell-*
          path: ${{ runner.temp }}/reports
      - uses: ./.driftbisect
        env:
          NEEDS: ${{ toJSON(needs) }}
        with:
          command: ci gate
          arguments: ${{ runner.temp }}/reports
          artifact: ""
