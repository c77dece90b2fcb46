#!/usr/bin/env bash
# Takes one job in a new container, then exits. systemd starts it again for the next one.
# Needs docker with the NVIDIA Container Toolkit, curl and jq. See docs/runners.md.
set -euo pipefail

: "${REPOSITORY:?set it to OWNER/NAME}"
# systemd puts the unit's LoadCredential files in this folder.
: "${TOKEN_FILE:=${CREDENTIALS_DIRECTORY:?set TOKEN_FILE to the file with the token}/token}"
request=$(jq --null-input --arg name "$(hostname)-$(date +%s)" --arg labels "${LABELS:-self-hosted,gpu}" \
  '{name: $name, runner_group_id: 1, labels: ($labels | split(","))}')

# The token stays on the host. The container gets a configuration that is good for one job.
ACTIONS_RUNNER_INPUT_JITCONFIG=$(
  curl --silent --show-error --fail --data "$request" \
    --header @<(printf 'Authorization: Bearer %s' "$(<"$TOKEN_FILE")") \
    "${GITHUB_API_URL:-https://api.github.com}/repos/$REPOSITORY/actions/runners/generate-jitconfig" |
    jq --exit-status --raw-output .encoded_jit_config
)
export ACTIONS_RUNNER_INPUT_JITCONFIG

exec docker run --rm --init --gpus all --shm-size 16g \
  --env ACTIONS_RUNNER_INPUT_JITCONFIG --volume driftbisect-cache:/cache \
  "${IMAGE:-driftbisect-runner}" /home/runner/run.sh
