name: bisect
run-name: bisect ${{ inputs.package }} ${{ inputs.first }} ${{ inputs.last }}

on:
  workflow_dispatch:
    inputs:
      package:
        description: The package to bisect
        default: deepspeed
        required: true
      first:
        description: The release at one end
        required: true
      last:
        description: The release at the other end
        required: true
      cases:
        description: Cases, as for -k. Empty is the quick suite.
      run:
        description: Your own command, in place of the cases
      hold:
        description: A requirement to add or hold, such as torch==2.5.1
      cpu:
        description: Use the CPU even if there is a GPU runner
        type: boolean

permissions: {}

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: read
    outputs:
      plan: ${{ steps.plan.outputs.plan }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - id: plan
        uses: ./
        with:
          command: ci plan-bisect
          arguments: --device=${{ inputs.cpu && 'cpu' || '' }}
          artifact: ""

  bisect:
    needs: plan
    runs-on: ${{ fromJSON(needs.plan.outputs.plan).runner }}
    timeout-minutes: 360
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./
        with:
          command: bisect
          arguments: |
            --device=${{ fromJSON(needs.plan.outputs.plan).device }}
            --keywords=${{ inputs.cases }}
            --run=${{ inputs.run }}
            --with=${{ inputs.hold }}
            --
            ${{ inputs.package }}
            ${{ inputs.first }}
            ${{ inputs.last }}
          artifact: bisect
