"""The search algorithms. They use only the standard library, and run nothing themselves."""
