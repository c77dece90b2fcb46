"""The data that the other packages exchange."""
