"""Where releases and Pythons come from: indexes, lock files, git and uv."""
