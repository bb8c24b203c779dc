"""Which chapters the book runs, and running them."""

import os
import time
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from pathlib import Path
from threading import Event

import loky
from tqdm import tqdm

from ulib.errors import UlibError, unknown
from ulib.studies import edition, render, run
from ulib.studies.catalog import STUDIES, Chapter, chapters, in_folder, require_extra
from ulib.studies.edition import ChapterRun
from ulib.studies.parameters import tagged

Tell = Callable[[str], None]

_MOST_AT_ONCE = 4
_ONE_CORE = dict.fromkeys(("ULIB_WORKERS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def choose(scale: str | None, names: list[str], folder: Path | None = None) -> list[Chapter]:
    """The named studies and chapters at a scale, or all of them. A reader's `folder` has its own."""
    ours = (chapter for study in STUDIES for chapter in chapters(study, scale or "quick"))
    every = in_folder(folder, scale) if folder else list(ours)
    known = dict.fromkeys(name for chapter in every for name in (chapter.study, chapter.name))
    for name in names:
        if name not in known:
            raise unknown("chapter", name, known)
    return [chapter for chapter in every if not names or {chapter.name, chapter.study} & set(names)]


def dry_run(chosen: list[Chapter], environment: Mapping[str, str], tell: Tell) -> None:
    for chapter in chosen:
        unplanned = "" if tagged(chapter.notebook, "plan") else "It has no cell tagged 'plan'."
        tell(f"{chapter.name}\n{_lack(chapter) or unplanned or run.dry_run(chapter, environment)}\n")
    if not chosen:
        tell("Nothing would be computed.")


def build(
    chosen: list[Chapter], out: Path, environment: Mapping[str, str], tell: Tell, *, refresh: bool = False
) -> Path:
    """Run `chosen` into `out/chapters`, take the rest from the edition, and return the front page."""
    render.check_replaceable(out / "html")
    whole_edition = choose(edition.SCALE, [])
    if refresh:
        edition.check_refreshable(chosen)
        edition.remove_dropped(whole_edition)
    fresh = {one.name: ChapterRun(one, one.notebook, [], warning=_lack(one)) for one in chosen}
    runnable = [chapter for chapter in chosen if not fresh[chapter.name].warning]
    with closing(_run_all(runnable, out / "chapters", environment)) as finished:
        for count, (chapter, seconds) in enumerate(finished, start=1):
            tell(f"[{count}/{len(runnable)}] {chapter.name} ran in {tqdm.format_interval(seconds)}")
            fresh[chapter.name] = edition.read_run(chapter, out / "chapters" / chapter.name)
            if refresh:
                edition.store(chapter, out / "chapters" / chapter.name)
    stored = [edition.stored(chapter) for chapter in whole_edition]
    published, current = edition.place(stored, [] if refresh else list(fresh.values()))
    rerun = {outcome.chapter.study for outcome in current}
    for outcome in current + [one for one in published if one.chapter.study not in rerun]:
        if outcome.warning:
            tell(f"{outcome.chapter.name}: {outcome.warning}")
    tell("Rendering the pages")
    return render.render(published, current, out / "html")


def _lack(chapter: Chapter) -> str:
    try:
        require_extra(chapter.study)
    except UlibError as error:
        return f"This chapter was not run. {error}"
    return ""


def _run_all(
    chosen: list[Chapter], folder: Path, environment: Mapping[str, str]
) -> Generator[tuple[Chapter, float], None, None]:
    """Yield each chapter and its seconds as it ends. The first failure stops the others."""
    at_once = _at_once(chosen, {**os.environ, **environment})
    environment = {**environment, **(_ONE_CORE if at_once > 1 else {})}
    cancelled = Event()

    def timed(chapter: Chapter) -> tuple[Chapter, float]:
        start = time.monotonic()
        run.run(chapter, folder / chapter.name, environment, cancelled)
        return chapter, time.monotonic() - start

    if at_once == 1:
        yield from map(timed, chosen)
        return
    with ThreadPoolExecutor(at_once) as pool:
        try:
            for future in as_completed([pool.submit(timed, chapter) for chapter in chosen]):
                yield future.result()
        finally:
            cancelled.set()
            pool.shutdown(cancel_futures=True)


def _at_once(chosen: list[Chapter], settings: Mapping[str, str]) -> int:
    """A quick chapter is mostly imports and figures, so a core does more with one of its own."""
    if not chosen or chosen[0].scale != "quick" or settings.get("ULIB_SCHEDULER"):
        return 1
    asked = settings.get("ULIB_WORKERS") or str(loky.cpu_count(only_physical_cores=True))
    return max(1, min(int(asked), len(chosen), _MOST_AT_ONCE)) if asked.isdecimal() else 1
