name: upload
description: Stands in for upload-artifact.
inputs:
  name: { description: As in the real action }
  path: { description: As in the real action }
outputs:
  artifact-url: { description: As in the real action, value: "https://example.com/artifact" }
runs:
  using: composite
  steps:
    - shell: bash
      env:
        NAME: ${{ inputs.name }}
        FOLDER: ${{ inputs.path }}
      run: '[ "$NAME" = "${LOSE_ARTIFACT:-}" ] || cp -r "$FOLDER" "$ARTIFACTS/$NAME"'
