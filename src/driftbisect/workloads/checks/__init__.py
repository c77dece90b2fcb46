"""Lists and runs cases, by talking to the harness in `checks/`."""
