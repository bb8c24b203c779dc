"""A report's methods paragraph, with its settings and citations, for the reader's own paper."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ulib.files import write_atomically
from ulib.report.citations import cited_in, sources
from ulib.report.contents import Contents
from ulib.report.display import label
from ulib.report.export import latex_text, markdown_text

_LONGEST_SETTING = 120  # a graph's edges would fill a page


def paragraph(report: Contents) -> str:
    sentences = [
        report.procedure.replace("`", ""),
        _claims_tested(report),
        _methods_used(report),
        _settings(report),
        _software(report),
    ]
    return " ".join(sentence for sentence in sentences if sentence)


def as_markdown(text: str) -> str:
    listed = "".join(f"\n- {markdown_text(one.in_full)} <{one.address}>" for one in cited_in(text))
    return f"{markdown_text(text)}\n{listed}".strip()


def as_latex(text: str) -> str:
    """It needs no package, and no file of references."""
    body = latex_text(text)
    items = []
    for source in cited_in(text):
        key = f"ulib:{source.key}"
        body = body.replace(source.in_short, rf"{source.in_short}~\cite{{{key}}}")
        address = latex_text(source.address)
        items.append(rf"\bibitem{{{key}}} {latex_text(source.in_full)} \texttt{{{address}}}")
    lines = [rf"\paragraph{{Methods.}} {body}"]
    if items:
        lines += ["", r"\begin{thebibliography}{99}", *items, r"\end{thebibliography}"]
    return "\n".join(lines)


def export_methods(report: Contents, folder: Path) -> list[Path]:
    forms = {folder / "methods.md": as_markdown, folder / "methods.tex": as_latex}
    for path, form in forms.items():
        write_atomically(path, f"{form(paragraph(report))}\n".encode())
    return list(forms)


def flat(record: Mapping[str, Any], prefix: str = "", digits: int = 0) -> Iterator[tuple[str, str]]:
    for name, value in record.items():
        if isinstance(value, Mapping):
            yield from flat(value, f"{prefix}{name}.", digits)
        elif digits and isinstance(value, float):
            yield f"{prefix}{name}", f"{value:.{digits}g}"
        elif value is not None:
            yield f"{prefix}{name}", ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _claims_tested(report: Contents) -> str:
    papers = []
    for source in sources():
        authors = source.in_short.split(",")[0]
        if any(claim.source.startswith(authors) for claim in report.claims):
            papers.append(source.in_short)
    return (
        f"We tested claims from the literature ({'; '.join(papers)}), each by a stated rule."
        if papers
        else ""
    )


def _methods_used(report: Contents) -> str:
    columns = [column for column in ("method", "attack", "metric") if column in report.table]
    in_table = {str(name) for column in columns for name in report.table[column]}
    used = []
    for source in sources():
        names = [label(name).replace("_", " ") for name in source.cited_for if name in in_table]
        if names:
            used.append(f"{' and '.join(names)} ({source.in_short})")
    return f"The results include {', '.join(used)}." if used else ""


def _settings(report: Contents) -> str:
    """A parameter that is None or empty played no part, so it is no setting."""
    given = {name: value for name, value in flat(report.parameters, digits=6) if value}
    short = [f"{name} = {value}" for name, value in given.items() if len(value) <= _LONGEST_SETTING]
    rest = ", and the longer ones in results.json" if len(short) < len(given) else ""
    return f"The settings were {'; '.join(short)}{rest}." if short else ""


def _software(report: Contents) -> str:
    versions = dict(report.provenance["versions"])
    ours = f"ulib {versions.pop('ulib', '')}".strip()
    others = ", ".join(f"{name} {version}" for name, version in versions.items())
    return f"We used {ours}, with {others}." if others else f"We used {ours}."
