rules:
  self-repository:
    # It asks for `uses: $/`, which neither actionlint nor act can read.
    disable: true
