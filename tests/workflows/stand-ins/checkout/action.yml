name: checkout
description: >-
  Stands in for checkout. act does not know which repository a called workflow comes from, so a
  checkout with a path is taken to be driftbisect's.
inputs:
  path: { description: As in the real action }
  fetch-depth: { description: As in the real action, default: "1" }
runs:
  using: composite
  steps:
    - shell: bash
      env:
        FOLDER: ${{ inputs.path }}
        DEPTH: ${{ inputs.fetch-depth }}
      run: |
        if [ -n "$FOLDER" ]; then
          cp -r "$TOOL_SOURCE" "$FOLDER"
        elif [ "$DEPTH" = 0 ]; then
          git clone --quiet "$REPOSITORY_URL" .
        else
          git clone --quiet --depth "$DEPTH" "$REPOSITORY_URL" .
        fi
