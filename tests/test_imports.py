"""Modules import each other in one direction only. An import inside a function counts: it would only hide a circle."""

import graphlib

import grimp


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("tritlab", cache_dir=None)

    def is_python(importer, imported):
        # grimp knows no compiled modules, and takes an import of the extension for one of its package.
        details = graph.get_import_details(importer=importer, imported=imported)
        return any("import _core" not in each["line_contents"] for each in details)

    imports = {
        module: {other for other in graph.find_modules_directly_imported_by(module) if is_python(module, other)}
        for module in graph.modules
    }
    assert "tritlab.analysis.counters.modules" in imports["tritlab.analysis.kinds"]  # which is inside a function
    graphlib.TopologicalSorter(imports).prepare()  # raises with the circle's modules
