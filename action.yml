name: driftbisect
description: Check that a stack of releases computes what plain PyTorch computes, or bisect it.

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
    - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
      with:
        enable-cache: false

    - name: Create an environment
      shell: bash
      run: uv venv --quiet --clear --no-project --python '>=3.10' "$RUNNER_TEMP/driftbisect"

    - name: Install driftbisect
      shell: bash
      env:
        # Beside a token, not even the tool's own dependencies are freshly published.
        AGE: ${{ inputs.github-token && '7 days' || '' }}
      run: >-
        uv pip install --quiet --python "$RUNNER_TEMP/driftbisect" ${AGE:+--exclude-newer "$AGE"}
        --editable "$GITHUB_ACTION_PATH"

    - name: Run driftbisect
      id: run
      shell: bash
      env:
        DRIFTBISECT_COMMAND: ${{ inputs.command }}
        DRIFTBISECT_ARGUMENTS: ${{ inputs.arguments }}
        GITHUB_TOKEN: ${{ inputs.github-token }}
        SLACK_WEBHOOK_URL: ${{ inputs.slack-webhook }}
        TEAMS_WEBHOOK_URL: ${{ inputs.teams-webhook }}
      # With exec, a cancellation reaches the tool. With -I, no file in the workspace is imported.
      run: exec "$RUNNER_TEMP/driftbisect/bin/python" -I -m driftbisect.ci

    - id: keep
      if: always() && inputs.artifact != ''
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
