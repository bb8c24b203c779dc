"""The layers in pyproject.toml order the packages. This orders the modules within them."""

import grimp
import networkx as nx


def test_no_modules_import_each_other():
    found = grimp.build_graph("ulib", exclude_type_checking_imports=True, cache_dir=None)
    imports = nx.DiGraph(
        {module: found.find_modules_directly_imported_by(module) for module in found.modules}
    )
    assert imports.has_edge("ulib.cli.audit", "ulib.fleet"), "imports inside functions count too"
    assert [sorted(part) for part in nx.strongly_connected_components(imports) if len(part) > 1] == []
