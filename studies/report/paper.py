"""A report's figures and tables in the form that a LaTeX paper takes."""

from collections.abc import Iterator, Sequence
from itertools import count

from pylatexenc.latexencode import UnicodeToLatexEncoder

from studies.report.figures import draw_for_print
from studies.runs.findings import Figure, Table
from studies.runs.results import Results

FOLDER, INDEX = "paper", "all.tex"
# A float cannot break across pages.
ROWS_A_TABLE = 36
# In letters: what fits a column, what fits the page, and the longest cell that is not wrapped.
COLUMN, PAGE, UNWRAPPED = 62, 125, 30
# pdfLaTeX stops at a letter that it has no font for, so one such as 猫 is written as its code point.
_ENCODER = UnicodeToLatexEncoder(unknown_char_policy="unihex", unknown_char_warning=False)


def paper_files(results: Results) -> dict[str, bytes | str]:
    """By name in the report's folder: a PDF a panel, a `.tex` file a figure or table, and an index."""
    files: dict[str, bytes | str] = {}
    for figure in results.findings.all_figures():
        panels = {f"{figure.name}-{n}.pdf": draw_for_print(each) for n, each in enumerate(figure.panels, 1)}
        files |= panels | {f"figure-{figure.name}.tex": _figure(figure, list(panels), results.study)}
    for number, table in zip(count(1), results.findings.all_tables()):
        files[f"table-{number}.tex"] = "".join(_floats(table, f"tab:{_label(results.study)}-{number}"))
    # LaTeX holds back only so many floats.
    inputs = "".join(f"\\input{{{name}}}\\clearpage\n" for name in files if name.endswith(".tex"))
    files[INDEX] = (
        "\\documentclass[twocolumn]{article}\n\\usepackage[T1]{fontenc}\n"
        "\\usepackage{amssymb,booktabs,graphicx,textcomp}\n\\begin{document}\n"
        f"\\section*{{{escaped(results.question)}}}\n{escaped(results.findings.answer)}\n\n"
        f"{inputs}\\end{{document}}\n"
    )
    return {f"{FOLDER}/{name}": content for name, content in files.items()}


def escaped(text: str) -> str:
    """LaTeX that prints this `text`, and does nothing else."""
    plain = "".join(letter if letter.isprintable() else " " for letter in text)
    code = str(_ENCODER.unicode_to_latex(plain))
    return code.replace("--", "-{}-").replace("--", "-{}-").replace("`", "\\textasciigrave{}")


def _label(study: str) -> str:
    return "".join(letter if letter.isascii() and letter.isalnum() else "-" for letter in study)


def _figure(figure: Figure, files: Sequence[str], study: str) -> str:
    panels = "".join(f"\\includegraphics[width=\\linewidth]{{{name}}}\n" for name in files)
    return (
        f"\\begin{{figure}}\n\\centering\n{panels}\\caption{{{escaped(figure.caption)}}}\n"
        f"\\label{{fig:{_label(study)}-{figure.name}}}\n\\end{{figure}}\n"
    )


def _floats(table: Table, label: str) -> Iterator[str]:
    lengths = [max(map(len, cells)) for cells in zip(table.columns, *table.rows, strict=False)]
    kind = "table*" if sum(lengths) + 2 * len(lengths) > COLUMN else "table"
    wrapped = sum(length > UNWRAPPED for length in lengths)
    spare = max(UNWRAPPED * wrapped, PAGE - sum(length + 2 for length in lengths if length <= UNWRAPPED))
    layout = "".join(
        f"p{{{min(length, spare // wrapped) / 2:g}em}}" if length > UNWRAPPED else "r" if column else "l"
        for column, length in enumerate(lengths)
    )
    size = ROWS_A_TABLE // (2 if wrapped else 1)
    for start in range(0, len(table.rows) or 1, size):
        rows = "".join(map(_row, table.rows[start : start + size]))
        caption = f"{{{escaped(table.caption)}{' (continued)' * bool(start)}}}"
        yield (
            f"\\begin{{{kind}}}\n\\centering\\small\n\\caption{caption}\n"
            + f"\\label{{{label}}}\n" * (not start)
            + "\\resizebox{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}{!}{%\n"
            f"\\begin{{tabular}}{{{layout}}}\n\\toprule\n{_row(table.columns)}\\midrule\n{rows}"
            f"\\bottomrule\n\\end{{tabular}}}}\n\\end{{{kind}}}\n"
        )


def _row(cells: Sequence[str]) -> str:
    """In braces, since a row that began with [ or * would be read as part of the line break before it."""
    return " & ".join(f"{{{escaped(cell)}}}" for cell in cells) + " \\\\\n"
