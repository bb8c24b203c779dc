"""autodoc lists a class's methods and properties. Its fields are in its signature and docstring."""

import functools
import inspect


def _skip(app, what, name, member, skip, options):
    is_code = callable(member) or inspect.isroutine(member)
    return None if is_code or isinstance(member, property | functools.cached_property) else True


def setup(app):
    app.setup_extension("sphinx.ext.autodoc")
    app.connect("autodoc-skip-member", _skip)
