"""Views of report.json: the terminal, Markdown, JUnit, a web page and TensorBoard logs."""
