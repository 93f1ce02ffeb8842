"""One module for the work of each command. They return results or write files; `cli` shows them."""
