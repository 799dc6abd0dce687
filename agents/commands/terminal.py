"""Users' text, made safe to print."""


def printable(text: str) -> str:
    """`text` with its control characters spelled out, so that a terminal doesn't obey them."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
