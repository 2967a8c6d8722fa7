"""A table of text as Markdown, LaTeX and CSV. In each, a model's text stays text."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from inco.evals.tables import inert
from inco.sweep.table import NOT_MEASURED

_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = {
    **{character: rf"\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # after \\ they would be its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def write_tables(stem: Path, title: str, notes: Sequence[str], table: pd.DataFrame) -> None:
    rows = [list(table.columns), *table.to_numpy().tolist()]
    for suffix, write in ((".md", markdown), (".tex", latex)):
        stem.with_suffix(suffix).write_text(write(title, notes, rows), encoding="utf-8")
    cells = pd.DataFrame([list(map(_csv_cell, row)) for row in rows])
    cells.to_csv(stem.with_suffix(".csv"), header=False, index=False)


def markdown(title: str, notes: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def escape(text: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", _one_line(text))

    lines = ["| " + " | ".join(map(escape, row)) + " |" for row in rows]
    lines.insert(1, "|" + "---|" * len(rows[0]))
    return "\n\n".join([f"**{escape(title)}**", "\n".join(lines), *map(escape, notes)]) + "\n"


def latex(title: str, notes: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """It needs the packages booktabs and adjustbox."""

    def escape(text: str) -> str:
        return _one_line(text).translate(str.maketrans(_LATEX))

    heading, *body = rows
    stacked = [
        r"\shortstack[l]{" + r"\\".join(map(escape, name.split(", "))) + "}" for name in heading
    ]
    widths = "".join("p{9cm}" if name.startswith("Response") else "l" for name in heading)
    lines = [
        r"\begin{table*}\centering",
        r"\begin{adjustbox}{max width=\linewidth}",
        rf"\begin{{tabular}}{{{widths}}}\toprule",
        " & ".join(stacked) + r" \\ \midrule",
        *(" & ".join(map(escape, row)) + r" \\" for row in body),
        r"\bottomrule\end{tabular}\end{adjustbox}",
        rf"\caption{{{escape(' '.join([f'{title}.', *notes]))}}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _one_line(text: str) -> str:
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split())


def _csv_cell(text: str) -> str:
    if text == NOT_MEASURED:
        return ""
    return text if re.fullmatch(r"-[\d.]+", text) else inert({"cell": text})["cell"]
