"""Functions that print a Markdown table one row at a time."""


def heading(*cells):
    print()
    row(*cells)
    print("|:--|" + "--:|" * (len(cells) - 1))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
