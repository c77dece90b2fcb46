name: driftbisect
description: Check that an upgrade leaves your training's numbers alone, or find the release that changed them.

inputs:
  command:
    description: What to run, as you would type it after `driftbisect`. No shell reads it.
    default: matrix
  arguments:
    description: >-
      More arguments, one on each line and taken as they are. Put values that come from an event
      here. A line such as `--run=`, with no value, is left out.
    default: ""
  artifact:
    description: The name under which to keep driftbisect-out. Empty keeps nothing.
    default: driftbisect
  github-token:
    description: Only for the steps that talk to GitHub. Never give it to a job that runs releases.
    default: ""
  minimum-age:
    description: >-
      With github-token, how old driftbisect's own dependencies must be. Make it empty behind a
      mirror that gives no upload times.
    default: 7 days
  index-url:
    description: The package index for stacks, in place of the default. It may hold a read-only login.
    default: ""
  netrc:
    description: The text of a .netrc file, with read-only logins for other indexes.
    default: ""
  git-token:
    description: A token that can only read the private repositories which your stack requires.
    default: ""
  hub-token:
    description: A Hugging Face token that can only read, for a gated or private model.
    default: ""
  slack-webhook:
    description: The URL of a Slack incoming webhook, for publishing.
    default: ""
  teams-webhook:
    description: The URL of a Teams Workflows webhook, for publishing.
    default: ""

outputs:
  plan:
    description: What a planning step decided, as JSON.
    value: ${{ steps.run.outputs.plan }}

runs:
  using: composite
  steps:
    # These three steps run outside the repository. Its uv settings, such as a required version,
    # constraints or a date, are meant for its own packages and could rule out the tool's.
    - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
      with:
        working-directory: ${{ runner.temp }}
        ignore-empty-workdir: true
        enable-cache: false

    - name: Create an environment
      shell: bash
      working-directory: ${{ runner.temp }}
      run: uv venv --quiet --clear --no-project --python '>=3.10' "$RUNNER_TEMP/driftbisect"

    - name: Install driftbisect
      shell: bash
      working-directory: ${{ runner.temp }}
      env:
        # A step that holds a token installs no dependency that was published only just now.
        AGE: ${{ inputs.github-token && inputs.minimum-age || '' }}
      run: |
        unset UV_BUILD_CONSTRAINT UV_CONSTRAINT UV_EXCLUDE_NEWER UV_OVERRIDE UV_REQUIRE_HASHES
        uv pip install --quiet --python "$RUNNER_TEMP/driftbisect" ${AGE:+--exclude-newer "$AGE"} \
          --no-sources --editable "$GITHUB_ACTION_PATH"

    # A hosted runner starts empty, so each push to a pull request would run its base again.
    # Environments are too large to keep. Steps that keep no artifact run no cases.
    - name: Find the cache
      id: cache
      if: github.event_name == 'pull_request' && runner.environment != 'self-hosted' && inputs.artifact != ''
      shell: bash
      env:
        DRIFTBISECT_COMMAND: ci cache-paths
        DRIFTBISECT_ARGUMENTS: ""
      run: exec "$RUNNER_TEMP/driftbisect/bin/python" -I -m driftbisect.ci

    # Whoever re-runs a job wants its cases run again, so only a first attempt restores them.
    - name: Restore results and traces
      if: steps.cache.outputs.paths && github.run_attempt == '1'
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.cache.outputs.paths }}
        key: driftbisect/${{ inputs.artifact }}/${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: driftbisect/${{ inputs.artifact }}/

    - name: Run driftbisect
      id: run
      shell: bash
      env:
        DRIFTBISECT_COMMAND: ${{ inputs.command }}
        DRIFTBISECT_ARGUMENTS: ${{ inputs.arguments }}
        DRIFTBISECT_INDEX_URL: ${{ inputs.index-url }}
        DRIFTBISECT_NETRC: ${{ inputs.netrc }}
        DRIFTBISECT_GIT_TOKEN: ${{ inputs.git-token }}
        DRIFTBISECT_HUB_TOKEN: ${{ inputs.hub-token }}
        GITHUB_TOKEN: ${{ inputs.github-token }}
        SLACK_WEBHOOK_URL: ${{ inputs.slack-webhook }}
        TEAMS_WEBHOOK_URL: ${{ inputs.teams-webhook }}
      # With exec, a cancellation reaches the tool. With -I, no file in the workspace is imported.
      run: exec "$RUNNER_TEMP/driftbisect/bin/python" -I -m driftbisect.ci

    - name: Save results and traces
      if: ${{ !cancelled() && steps.cache.outputs.paths }}
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.cache.outputs.paths }}
        key: driftbisect/${{ inputs.artifact }}/${{ github.run_id }}-${{ github.run_attempt }}

    # This release of the upload does not run on GitHub Enterprise Server.
    - id: keep
      if: >-
        always() && inputs.artifact != ''
        && (github.server_url == 'https://github.com' || endsWith(github.server_url, '.ghe.com'))
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ inputs.artifact }}
        path: driftbisect-out
        if-no-files-found: error
        overwrite: true

    - name: Link to the reports
      if: always() && steps.keep.outputs.artifact-url
      shell: bash
      env:
        DRIFTBISECT_COMMAND: ci link
        DRIFTBISECT_ARGUMENTS: ${{ steps.keep.outputs.artifact-url }}
      run: exec "$RUNNER_TEMP/driftbisect/bin/python" -I -m driftbisect.ci
