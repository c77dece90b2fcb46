name: download
description: Stands in for download-artifact. A single match gets no folder of its own.
inputs:
  name: { description: As in the real action }
  pattern: { description: As in the real action }
  path: { description: As in the real action }
runs:
  using: composite
  steps:
    - shell: bash
      env:
        PATTERN: ${{ inputs.name || inputs.pattern }}
        FOLDER: ${{ inputs.path }}
      run: |
        shopt -s nullglob
        found=("$ARTIFACTS"/$PATTERN)
        [ "${#found[@]}" != 1 ] || found=("${found[0]}"/*)
        mkdir -p "$FOLDER"
        [ "${#found[@]}" = 0 ] || cp -r "${found[@]}" "$FOLDER"
