"""What runs in an environment: a set of cases, or the user's command."""
