"""Users' text on its way to a terminal or a log."""


def printable(text: str) -> str:
    """Spell out control characters, so that a word or a key cannot act on the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
