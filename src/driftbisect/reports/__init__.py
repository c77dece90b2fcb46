"""Views of the one result model: files in the output folder, and the terminal."""
