name: restore
description: Stands in for cache/restore.
inputs:
  restore-keys: { description: As in the real action }
runs:
  using: composite
  steps:
    - shell: bash
      env:
        PREFIX: ${{ inputs.restore-keys }}
      run: |
        shopt -s nullglob
        for archive in "$SAVED_CACHES/$PREFIX"*; do
          tar --extract --absolute-names --file "$archive"
        done
