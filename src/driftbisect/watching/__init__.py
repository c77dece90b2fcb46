"""The release watch: its state, how a release changes it, and whom it tells."""
