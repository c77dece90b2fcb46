name: save
description: Stands in for cache/save.
inputs:
  path: { description: As in the real action }
  key: { description: As in the real action }
runs:
  using: composite
  steps:
    - shell: bash
      env:
        PATTERNS: ${{ inputs.path }}
        KEY: ${{ inputs.key }}
      run: |
        IFS=$'\n'
        mkdir -p "$(dirname "$SAVED_CACHES/$KEY")"
        tar --create --absolute-names --ignore-failed-read --file "$SAVED_CACHES/$KEY" $PATTERNS
