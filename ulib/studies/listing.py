"""What `ulib list` prints."""

from ulib.studies.catalog import SCALES, STUDIES, chapters, prepare, title
from ulib.studies.parameters import declared, spelt, values


def overview() -> str:
    lines = [f"{study:19}{title(prepare(study, None).notebook)}" for study in STUDIES]
    return "\n".join([*lines, "", "`ulib list STUDY` shows a study's parameters."])


def describe(study: str) -> str:
    """Each parameter with its meaning and its default, and what the larger scales change."""
    notebook = prepare(study, None).notebook
    larger = {scale: values(prepare(study, scale).notebook) for scale in SCALES[1:] if study in STUDIES}
    parameters = declared(notebook)
    width = max(map(len, parameters), default=0) + 2
    lines = [title(notebook) or study, ""]
    for name, one in parameters.items():
        shown = "(computed)" if one.computed else spelt(one.value)
        changed = [f"{scale}: {spelt(at[name])}" for scale, at in larger.items() if at.get(name) != one.value]
        lines.append(f"{name:{width}}{shown}" + (f"   ({'; '.join(changed)})" if changed else ""))
        if one.description:
            lines.append(f"{'':{width}}  {one.description}")
    if not parameters:
        lines.append("This notebook has no parameters.")
    for scale in larger:
        if len(variants := chapters(study, scale)) > 1:
            names = ", ".join(one.name for one in variants)
            lines += ["", f"Chapters at {scale} scale, for --chapter: {names}"]
    return "\n".join(lines)
