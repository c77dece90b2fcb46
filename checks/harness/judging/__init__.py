"""The rules that turn what a case computed, or the error that it raised, into a verdict."""
