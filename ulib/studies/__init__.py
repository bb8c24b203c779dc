"""Runs the notebooks with papermill and binds them with jupyter-book. The command line is its interface."""
