"""The studies that come with ulib, and the chapters that each makes at a scale."""

import hashlib
import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from ulib.errors import UlibError, require, unknown
from ulib.studies.abstract import title_cell, without_abstract
from ulib.studies.parameters import declared, fill, values

STUDIES = (
    "first_audit",
    "planted_people",
    "method_ranking",
    "vision_benchmarks",
    "ruli_games",
    "fooling_audits",
    "ruli_text",
    "text_checkpoints",
    "causal_fuzzing",
    "causal_inputs",
    "behavior_coverage",
    "behavior_driving",
)
SCALES = ("quick", "laptop", "paper")
EXTRAS = {"text_checkpoints": ("transformers", "text"), "behavior_driving": ("highway_env", "driving")}

# A wheel carries notebooks/ and book/ inside the package; a checkout has them beside it.
_PACKAGE = Path(__file__).resolve().parents[1]
ROOT = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent


@dataclass(frozen=True)
class Chapter:
    """One run of a notebook, with its parameters filled in."""

    name: str
    source: Path
    scale: str | None
    notebook: NotebookNode

    @property
    def study(self) -> str:
        return self.source.stem

    @property
    def ours(self) -> bool:
        return self.source.parent == ROOT / "notebooks"


def fingerprint(notebook: NotebookNode) -> str:
    """Changes when the text, the code or a parameter does."""
    cells = [[cell.cell_type, cell.source] for cell in without_abstract(notebook).cells]
    return hashlib.sha256(json.dumps(cells).encode()).hexdigest()


def chapters(study: str, scale: str) -> list[Chapter]:
    """The book's runs of a study at a scale: usually one, or one for each dataset."""
    variants = _settings(study, scale).get("chapters", {})
    return [prepare(study, scale, variant=name) for name in variants or [None]]


def prepare(
    study: str, scale: str | None, changes: Mapping[str, Any] | None = None, *, variant: str | None = None
) -> Chapter:
    """A study's name or a notebook's path, with a scale's values and then `changes` filled in."""
    source = _locate(study)
    name = source.stem
    notebook = without_abstract(read_notebook(source))
    if scale is None and study in STUDIES:
        scale = "quick"
    settings = _settings(name, scale) if scale else {}
    chosen = dict(settings.get("parameters", {}))
    variants = {_chapter_name(name, key): one for key, one in settings.get("chapters", {}).items()}
    if variant is not None:
        name = _chapter_name(name, variant)
        if name not in variants:
            raise unknown(f"chapter at {scale or 'this'} scale", name, variants)
        chosen |= variants[name].get("parameters", {})
        _retitle(notebook, variants[name].get("title"))
    else:
        # The values of the chapter on the dataset in question, which by default is the first chapter's.
        dataset = (changes or {}).get("dataset", chosen.get("dataset"))
        tuned = (one.get("parameters", {}) for one in variants.values())
        chosen |= next((one for one in tuned if dataset in (None, one.get("dataset"))), {})
    if scale and study not in STUDIES and source.stem in STUDIES:
        # A copy made by `ulib init` may hold another scale's values, and may have dropped parameters.
        chosen = values(read_notebook(_locate(source.stem))) | chosen
        chosen = {key: value for key, value in chosen.items() if key in declared(notebook)}
    fill(notebook, chosen | dict(changes or {}))
    return Chapter(name, source, scale, notebook)


def in_folder(folder: Path, scale: str | None) -> list[Chapter]:
    """A reader's notebooks: the copies of the studies, at `scale` if one is given, and then their own."""
    paths = [path for path in sorted(folder.glob("*.ipynb")) if not path.name.startswith(".")]
    if not paths:
        raise UlibError(f"{folder} is not a folder of notebooks. `ulib init DIR` makes one.")
    pages = {"search", "genindex", *(page.stem for page in (ROOT / "book").glob("*.md"))}
    for path in paths:
        if path.stem.lower() in pages:
            raise UlibError(f"The book already has a page named {path.stem}. Rename {path}.")
    return [prepare(str(path), scale if path.stem in STUDIES else None) for path in paths]


def require_extra(study: str) -> None:
    """Say how to install what a study needs, before any work and without importing it."""
    if study in EXTRAS and find_spec(EXTRAS[study][0]) is None:
        require(*EXTRAS[study])


def read_notebook(path: Path) -> NotebookNode:
    try:
        return nbformat.reads(path.read_text(encoding="utf-8-sig"), as_version=4)
    except OSError as error:
        raise UlibError(f"Cannot read the notebook {path}: {error.strerror}.") from error
    except (ValueError, AttributeError, TypeError, nbformat.ValidationError) as error:
        raise UlibError(f"{path} is not a Jupyter notebook. Save it from Jupyter as .ipynb.") from error


def title(notebook: NotebookNode) -> str:
    cell = title_cell(notebook)
    return cell.source.partition("\n")[0].removeprefix("# ").strip() if cell else ""


def _retitle(notebook: NotebookNode, text: str | None) -> None:
    if text and (cell := title_cell(notebook)):
        cell.source = f"# {text}\n" + cell.source.partition("\n")[2]


def _chapter_name(study: str, variant: str) -> str:
    return variant if variant.startswith(study) else f"{study}_{variant}"


def _locate(study: str) -> Path:
    if study in STUDIES:
        return ROOT / "notebooks" / f"{study}.ipynb"
    if study.endswith(".ipynb") or Path(study).is_file():
        return Path(study).expanduser()
    raise unknown("study", study, STUDIES)


def _settings(study: str, scale: str) -> dict[str, Any]:
    if scale not in SCALES:
        raise unknown("scale", scale, SCALES)
    if scale != "quick" and study not in STUDIES:
        raise UlibError(f"Only ulib's studies have a {scale} scale. Set this notebook's parameters with -p.")
    path = ROOT / "book" / "chapters" / f"{study}.toml"
    return tomllib.loads(path.read_text(encoding="utf-8")).get(scale, {}) if path.exists() else {}
