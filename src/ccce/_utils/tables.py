"""Tables of text for a terminal and for a notebook. A table is a list of rows, with its head first."""

from html import escape

Table = list[list[str]]


def _printable(text: str) -> str:
    """Control characters in a name must not reach a terminal."""
    return text if text.isprintable() else repr(text)[1:-1]


def as_text(tables: list[Table], footnote: str) -> str:
    tables = [[[_printable(cell) for cell in row] for row in table] for table in tables]
    widths = [max(map(len, column)) for column in zip(*(row for rows in tables for row in rows), strict=True)]
    aligners = [str.ljust] + [str.rjust] * (len(widths) - 1)

    def line(row: list[str]) -> str:
        cells = (align(cell, width) for align, cell, width in zip(aligners, row, widths, strict=True))
        return "  ".join(cells).rstrip()

    return "\n\n".join([*("\n".join(map(line, table)) for table in tables), _printable(footnote)])


def as_html(tables: list[Table], footnote: str) -> str:
    def line(row: list[str], tag: str) -> str:
        name, *figures = map(escape, row)
        cells = "".join(f"<{tag}>{figure}</{tag}>" for figure in figures)
        return f'<tr><th style="text-align:left">{name}</th>{cells}</tr>'

    markup = "".join(
        f"<table><thead>{line(head, 'th')}</thead>"
        f"<tbody>{''.join(line(row, 'td') for row in rows)}</tbody></table>"
        for head, *rows in tables
    )
    # The classes keep MathJax from typesetting names that contain dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{markup}<p>{escape(footnote)}</p></div>'
