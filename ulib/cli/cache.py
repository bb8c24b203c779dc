"""`ulib cache`."""

import time
from typing import Annotated

import typer

from ulib.files import cache_folder


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete the stored models and results.")] = False,
) -> None:
    """List the stored models and results, with their sizes and ages.

    They are in the folder ULIB_CACHE. --clear leaves downloaded datasets, and any other files, alone.
    """
    import pandas as pd

    from ulib.fleet.store import Entry, Store

    store = Store()
    entries = pd.DataFrame(store.entries(), columns=Entry._fields)
    total = f"{len(entries):,} {'entry' if len(entries) == 1 else 'entries'}, {_size(entries['size'].sum())}"
    if clear:
        store.clear()
        typer.echo(f"Deleted {total}, from {store.folder}.")
    elif entries.empty:
        typer.echo(f"Nothing is stored in {store.folder}.")
    else:
        typer.echo(f"{'entries':>8} {'size':>9} {'newest':>8} {'oldest':>8}  what")
        for what, group in entries.sort_values("time", ascending=False).groupby("what", sort=False):
            ages = f"{_age(group['time'].max()):>8} {_age(group['time'].min()):>8}"
            typer.echo(f"{len(group):>8,} {_size(group['size'].sum()):>9} {ages}  {what}")
        typer.echo(f"\n{total}, in {store.folder}. `ulib cache --clear` deletes them.")
    downloads = cache_folder() / "data"
    if size := sum(file.stat().st_size for file in downloads.rglob("*") if file.is_file()):
        typer.echo(f"Datasets take another {_size(size)} in {downloads}, which only you delete.")


def _size(size: float) -> str:
    if size < 1e6:
        return f"{size / 1e3:.0f} kB"
    return f"{size / 1e6:.1f} MB" if size < 1e9 else f"{size / 1e9:,.1f} GB"


def _age(then: float) -> str:
    minutes = max(0.0, time.time() - then) / 60
    if minutes < 120:
        return f"{minutes:.0f} min"
    return f"{minutes / 60:.0f} h" if minutes < 48 * 60 else f"{minutes / 1440:.0f} days"
