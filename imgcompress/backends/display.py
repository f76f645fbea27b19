"""The HTML representation of `Factors` in a notebook. It needs no plotting library."""

from collections.abc import Mapping, Sequence

import numpy as np

_MAX_LISTED_COMPONENT_COUNT = 10
_BAR_WIDTH_EM = 8
_BAR_STYLE = "height:0.8em;background:#2563b0"


def format_factors_html(
    summary: str,
    shapes_by_name: Mapping[str, tuple[int, ...]],
    singular_values: np.ndarray | None,
    fraction_heading: str,
    fractions: np.ndarray,
) -> str:
    """Return an HTML fragment with the shapes of the factors, and a table of the leading components.

    `fractions` has the contribution of each component, and `fraction_heading` is the heading of its column.
    """
    listed_fractions = fractions[:_MAX_LISTED_COMPONENT_COUNT]
    cumulative_fractions = np.cumsum(listed_fractions)
    columns = {"Component": [str(number) for number in range(1, len(listed_fractions) + 1)]}
    if singular_values is not None:
        columns["σ"] = [f"{value:.6g}" for value in singular_values[:_MAX_LISTED_COMPONENT_COUNT]]
    columns[fraction_heading] = [f"{fraction:z.2%}" for fraction in listed_fractions]
    columns["Cumulative"] = [f"{fraction:z.2%}" for fraction in cumulative_fractions]
    bar_widths = np.nan_to_num(cumulative_fractions).clip(0, 1) * _BAR_WIDTH_EM
    columns[""] = [f'<div style="width:{width:.2f}em;{_BAR_STYLE}"></div>' for width in bar_widths]

    shapes = ", ".join(f"<code>{name}</code> {' × '.join(map(str, shape))}" for name, shape in shapes_by_name.items())
    heading_row = _format_row("th", list(columns))
    body_rows = "".join(_format_row("td", cells) for cells in zip(*columns.values(), strict=True))
    fragment = (
        f"<p><b>{summary}</b><br>{shapes}</p><table><thead>{heading_row}</thead><tbody>{body_rows}</tbody></table>"
    )
    if len(fractions) > len(listed_fractions):
        fragment += f"<p>The table lists the first {len(listed_fractions)} of {len(fractions):,} components.</p>"
    return fragment


def _format_row(tag: str, cells: Sequence[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{cell}</{tag}>" for cell in cells) + "</tr>"
