"""One self-contained HTML page that compares training runs."""
