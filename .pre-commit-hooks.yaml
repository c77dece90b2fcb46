- id: audit
  name: driftbisect audit
  description: Say which known bugs the pinned releases of DeepSpeed, transformers and their like have.
  entry: driftbisect audit
  language: python
  files: (^|/)(requirements[^/]*\.txt|uv\.lock|poetry\.lock|pylock[^/]*\.toml)$
  require_serial: true
- id: audit-upgrade
  name: driftbisect audit --since HEAD
  description: Fail only if the commit upgrades into a known bug.
  entry: driftbisect audit --since HEAD
  language: python
  files: (^|/)(requirements[^/]*\.txt|requirements/[^/]*\.txt|uv\.lock|poetry\.lock|pylock[^/]*\.toml)$
  require_serial: true
