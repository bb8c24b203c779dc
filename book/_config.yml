# `ulib book` copies this folder, adds the executed chapters and the generated _*.md files, and builds the copy.
title: Did the model really forget?
author: the ulib authors
copyright: ""
exclude_patterns: [_findings.md, _claims.md, _contradicted.md, _glossary.md, _explorer.md, "figures/**", "edition/**", "**.ipynb_checkpoints"]

execute:
  execute_notebooks: "off"

parse:
  myst_enable_extensions: [amsmath, colon_fence, dollarmath]

latex:
  use_jupyterbook_latex: false

sphinx:
  local_extensions: {reference: _ext, excerpts: _ext}
  config:
    add_module_names: false
    autodoc_member_order: bysource
    autodoc_typehints: none  # the docstrings give the types in words, which reads better than their aliases
    default_role: literal
    napoleon_use_ivar: true
    napoleon_use_rtype: false
    toc_object_entries_show_parents: hide
    # In place of jupyter-book's list, whose sphinx_thebe raises an error on every page.
    extensions: [jupyter_book, myst_nb, excerpts, reference, sphinx-mathjax-offline, sphinx.ext.napoleon,
                 sphinx_book_theme, sphinx_comments, sphinx_copybutton, sphinx_design, sphinx_external_toc,
                 sphinx_togglebutton, sphinxcontrib.bibtex]
    bibtex_bibfiles: [references.bib]  # from ulib/report, where reports cite it too
    bibtex_default_style: plain
    bibtex_reference_style: author_year
    html_context: {default_mode: light}
    html_domain_indices: false
    html_show_copyright: false
    html_show_search_summary: false  # a page opened as a file may not fetch the others; see _ext/excerpts.py
    html_theme_options:
      navbar_persistent: []
      footer_content_items: [extra-footer.html]
      extra_footer: The ulib authors. MIT licence.
      home_page_in_toc: true
      search_bar_text: Search this book
      use_fullscreen_button: false
    myst_dmath_allow_digits: false
    myst_heading_anchors: 3
    nb_merge_streams: true
    nb_render_markdown_format: myst
    nb_code_prompt_show: Show code
    nb_code_prompt_hide: Hide code
