"""Terminal layout that is common to all tables."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from imgcompress.report.formatting import escape_control_characters

_WIDE_SEPARATOR = "  "
_NARROW_SEPARATOR = " "
_SIZE_INCREASE_PATTERN = r"\S+ larger$"


def make_line(text: object, style: str = "") -> Text:
    """Return `text` as a renderable in which markup and control characters, as in file names, have no effect."""
    return Text(escape_control_characters(text), style)


class TableRow(NamedTuple):
    """A named row with one cell per column, or with a single message that spans all columns."""

    name: str
    cells: Sequence[str]


class _ColumnLayout(NamedTuple):
    """Column widths in terminal cells."""

    name_width: int  # The width with the separator, or 0 if the table has no name column.
    column_widths: Sequence[int]
    separator: str


class MetricsTable(NamedTuple):
    """A table of right-aligned metrics with named rows.

    Row names form the first column if the console is wide enough, and are printed on separate lines otherwise. They are
    never truncated or wrapped, so that they can be copied and searched for.
    """

    columns: Sequence[str]
    rows: Sequence[TableRow]
    total_row: TableRow | None = None
    name_heading: str = "File"
    left_aligned_columns: Sequence[str] = ()
    optional_column: str | None = None  # Omitted if the table would otherwise be wider than the console.

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        rows = [*self.rows, self.total_row] if self.total_row else self.rows
        rows = [TableRow(escape_control_characters(row.name), row.cells) for row in rows]
        layout = self._compute_layout(rows, console.width)
        rule_character = "-" if options.ascii_only else "─"
        table_width = layout.name_width + _compute_total_width(layout.column_widths, layout.separator)
        if table_width > console.width and self.optional_column in self.columns:
            yield self._remove_column(self.columns.index(self.optional_column))
            return
        rule = Text(rule_character * table_width, "dim")

        yield Text(self._format_row(self.name_heading, self.columns, layout), "bold")
        yield rule
        previous_name = ""
        for index, row in enumerate(rows):
            is_total = index == len(self.rows)
            is_repeated_name = row.name == previous_name
            if is_total:
                yield rule
            if not is_repeated_name and not layout.name_width:
                name_style = "bold" if is_total else "cyan"
                yield Text(row.name, name_style)
            displayed_name = "" if is_repeated_name else row.name
            line_style = "bold" if is_total else ""
            line = Text(self._format_row(displayed_name, row.cells, layout), line_style)
            line.highlight_regex(_SIZE_INCREASE_PATTERN, "red")
            yield line
            previous_name = row.name

    def _remove_column(self, index: int) -> "MetricsTable":
        def remove_cell(row: TableRow) -> TableRow:
            is_message = len(row.cells) < len(self.columns)
            return row if is_message else row._replace(cells=[*row.cells[:index], *row.cells[index + 1 :]])

        return self._replace(
            columns=[*self.columns[:index], *self.columns[index + 1 :]],
            rows=list(map(remove_cell, self.rows)),
            total_row=self.total_row and remove_cell(self.total_row),
        )

    def _compute_layout(self, rows: Sequence[TableRow], console_width: int) -> _ColumnLayout:
        complete_rows = [row.cells for row in rows if len(row.cells) == len(self.columns)]
        cells_by_column = zip(self.columns, *complete_rows, strict=True)
        column_widths = [max(map(cell_len, cells)) for cells in cells_by_column]
        separator = _WIDE_SEPARATOR
        if _compute_total_width(column_widths, separator) > console_width:
            separator = _NARROW_SEPARATOR

        name_width = max(cell_len(row.name) for row in rows)
        if name_width:
            name_width = max(name_width, len(self.name_heading)) + len(separator)
        if name_width + _compute_total_width(column_widths, separator) > console_width:
            name_width = 0
        return _ColumnLayout(name_width, column_widths, separator)

    def _format_row(self, name: str, cells: Sequence[str], layout: _ColumnLayout) -> str:
        prefix = ""
        if layout.name_width:
            padding_width = layout.name_width - cell_len(name)
            prefix = name + " " * padding_width
        is_message = len(cells) < len(self.columns)
        if is_message:
            return prefix + cells[0]
        aligned_cells = (
            cell.ljust(width) if column in self.left_aligned_columns else cell.rjust(width)
            for column, cell, width in zip(self.columns, cells, layout.column_widths, strict=True)
        )
        return (prefix + layout.separator.join(aligned_cells)).rstrip()


def _compute_total_width(column_widths: Sequence[int], separator: str) -> int:
    return sum(column_widths) + len(separator) * (len(column_widths) - 1)
