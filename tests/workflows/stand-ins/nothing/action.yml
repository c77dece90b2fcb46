name: nothing
description: Stands in for setup-uv. The tests bring their own uv.
runs:
  using: composite
  steps:
    - shell: bash
      run: uv --version
