"""A report's methods paragraph, with its settings and citations, for the reader's own paper."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ulib.files import write_atomically
from ulib.report.display import label
from ulib.report.export import latex_text, markdown_text

if TYPE_CHECKING:
    from ulib.report.results import Report

_ARXIV = "https://arxiv.org/abs/"
# Each source's address, and the names in a report's table that it is cited for.
SOURCES = {
    "Carlini et al., 2022": (f"{_ARXIV}2112.03570", "lira_offline lira_two_sided"),
    "Chen et al., 2021": (f"{_ARXIV}2005.02205", "update_leak"),
    "Cho, 2026": ("https://doi.org/10.1145/3774748.3787661", "point_coverage"),
    "Chundawat et al., 2023": ("https://github.com/vikram2000b/bad-teaching-unlearning", "badteach"),
    "Das et al., 2024": (f"{_ARXIV}2406.16201", "bag_of_words"),
    "Fan et al., 2024": ("https://github.com/OPTML-Group/Unlearn-Saliency", "salun"),
    "Foster et al., 2023": (f"{_ARXIV}2308.07707", "ssd ssd_ft"),
    "Grimes et al., 2024": (f"{_ARXIV}2405.19211", ""),
    "Hayes et al., 2024": (f"{_ARXIV}2403.01218", "lira_online"),
    "Kurmanji et al., 2023": (f"{_ARXIV}2302.09880", "scrub scrub_r"),
    "Mazhar and Galhotra, 2026": (f"{_ARXIV}2604.16536", ""),
    "Naderloui et al., 2025": (f"{_ARXIV}2506.13009", "ruli_privacy ruli_efficacy"),
    "Steinke et al., 2023": (f"{_ARXIV}2305.08846", ""),
    "Zarifzadeh et al., 2024": (f"{_ARXIV}2312.03262", "rmia rmia_offline"),
    "Zhang et al., 2024": (f"{_ARXIV}2404.05868", "npo"),
}
_LONGEST_SETTING = 120  # a graph's edges would fill a page


def paragraph(report: "Report") -> str:
    columns = [column for column in ("method", "attack", "metric") if column in report.table]
    names = {str(name) for column in columns for name in report.table[column]}
    used = [
        f"{' and '.join(label(name).replace('_', ' ') for name in found)} ({source})"
        for source, (_, cited) in SOURCES.items()
        if (found := [name for name in cited.split() if name in names])
    ]
    papers = [one for one in SOURCES if any(c.source.startswith(one.split(",")[0]) for c in report.claims)]
    every = dict(flat(report.parameters, digits=6))
    settings = [f"{name} = {value}" for name, value in every.items() if 0 < len(value) <= _LONGEST_SETTING]
    rest = ", and the longer ones in results.json" * any(
        len(one) > _LONGEST_SETTING for one in every.values()
    )
    versions = dict(report.provenance["versions"])
    ours = f"ulib {versions.pop('ulib', '')}".strip()
    sentences = [
        report.procedure,
        f"We tested claims from the literature ({'; '.join(papers)}), each by a stated rule." * bool(papers),
        f"The results include {', '.join(used)}." * bool(used),
        f"The settings were {'; '.join(settings)}{rest}." * bool(settings),
        f"We used {ours}, with {', '.join(f'{name} {version}' for name, version in versions.items())}.",
    ]
    return " ".join(filter(None, sentences))


def references(text: str) -> dict[str, str]:
    return {source: address for source, (address, _) in SOURCES.items() if source in text}


def as_markdown(text: str) -> str:
    listed = "".join(f"\n- {source}. <{address}>" for source, address in references(text).items())
    return f"{markdown_text(text)}\n{listed}".strip()


def as_latex(text: str) -> str:
    """It needs no package, and no file of references."""
    cited = references(text)
    body, items = latex_text(text), []
    for source, address in cited.items():
        key = "ulib:" + source.split()[0].strip(",").lower() + source[-4:]
        body = body.replace(source, rf"{source}~\cite{{{key}}}")
        items.append(rf"\bibitem{{{key}}} {source}. \texttt{{{latex_text(address)}}}")
    bibliography = ["", r"\begin{thebibliography}{99}", *items, r"\end{thebibliography}"] * bool(cited)
    return "\n".join([rf"\paragraph{{Methods.}} {body}", *bibliography])


def export_methods(report: "Report", folder: Path) -> list[Path]:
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
