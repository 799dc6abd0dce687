"""The tables of `agents.bench.tables` in Markdown, for the docs."""

import pandas as pd


def markdown(table: pd.DataFrame) -> str:
    """The table, with its index as the first column and its figures aligned to the right."""
    words = "split", "trained on"
    rule = ["---", *("---" if name in words else "--:" for name in table)]
    rows = [[table.index.name, *table], rule, *table.itertuples(name=None)]
    cells = ([text.replace("|", r"\|") for text in row] for row in rows)
    return "".join(f"| {' | '.join(row)} |\n" for row in cells)
