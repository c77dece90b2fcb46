name: junit
description: Stands in for action-junit-report.
inputs:
  report_paths: { description: As in the real action }
runs:
  using: composite
  steps:
    - shell: bash
      env:
        PATTERN: ${{ inputs.report_paths }}
      run: |
        shopt -s globstar
        grep -q '<testcase' $PATTERN && ! grep -E '<(failure|error)' $PATTERN
