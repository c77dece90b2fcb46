paths:
  .github/workflows/*.yml:
    ignore:
      # GitHub's `job` context has these two, which actionlint 1.7.12 does not know yet.
      - property "workflow_(repository|sha)" is not defined in object type
