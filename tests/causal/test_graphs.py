import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from ulib import UlibError, fuzz
from ulib.causal import discover_graph
from ulib.causal.graphs import read_graph
from ulib.causal.model.discovery import falsification
from ulib.causal.model.encoding import Records
from ulib.causal.model.routes import count_paths, named_routes

COLUMNS = ["âge", "smoking", "blood pressure", "bmi", "alone", "y"]
EDGES = {("âge", "smoking"), ("smoking", "blood pressure"), ("smoking", "bmi")}
TEXT = "âge -> smoking\nsmoking -> blood pressure\nsmoking -> bmi\nalone\n"
GML = "\n".join(nx.generate_gml(nx.compose(nx.DiGraph(EDGES), nx.DiGraph({"alone": []}))))


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.replace("\n", " \r\n\r\n").encode("utf-8-sig"),
        TEXT.replace("\n", "\r").encode("cp1252"),
        TEXT.upper().encode("utf-16"),
        '# Ours\nâge → smoking --> {bmi, "Blood_Pressure"};  // both\n- alone\nbmi -> y'.encode(),
        "smoking <- âge; bmi, blood pressure <- smoking; alone".encode(),
        """// Ours
        digraph "a b" { rankdir=LR; node [shape=box]; alone; p [label="blood pressure"];
          subgraph cluster_a { âge -> smoking:n [label="a -- b"] } smoking -> {p bmi} }""".encode(),
        GML.encode(),
        GML.replace("\n", " ").replace(" [", "[").encode(),
        """digraph { smoking -> âge [dir=back]; subgraph { edge [dir="back"]; bmi -> smoking; alone }
          smoking -> "blood pressure" }""".encode(),
        """digraph { âge -> smoking; edge [dir=back]; bmi -> smoking; alone
          smoking -> "blood pressure" [dir=forward] }""".encode(),
        """dag {\nbb="-1,0,1,1"\nalone [pos="-0.1,0.2"]\nsmoking [exposure,pos="0.5,0.2"]\nâge -> smoking
          smoking -> "blood pressure" [pos="0.3,-0.4"]\nsmoking -> bmi\n}\n""".encode(),
        'dag{alone smoking<-âge smoking->{bmi "blood pressure"}}'.encode(),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    (file := tmp_path / "graph.txt").write_bytes(content)
    graph = read_graph(file, COLUMNS, label="y")
    assert (list(graph), set(graph.edges)) == (COLUMNS[:-1], EDGES)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("bmi -> smoking -> bmi", "cycle: smoking -> bmi -> smoking"),
        ([("bmi", "bmi")], "cycle"),
        ([("smokng", "bmi")], "Unknown node 'smokng'. Did you mean 'smoking'"),
        ("smoking,bmi\n", "line 1: 'smoking,bmi' is no edge"),
        ("smoking -> bmi\nbmi ->", "line 2"),
        ("graph { smoking -- bmi }\n", "undirected"),
        (nx.Graph([("smoking", "bmi")]), "undirected"),
        (GML.replace("directed 1", ""), "undirected"),
        ("digraph { smoking -> bmi", "not valid DOT"),
        (GML[:-20], "not valid GML"),
        ("bmi <-> bmi", "joins a column to itself"),
        ("dag { U [latent] U -> smoking U -> bmi }", "latent node U is not a column"),
        ("digraph { smoking <-> bmi }", "dir=both"),
        ("digraph { smoking -> bmi [dir=none] }", "undirected"),
        ("pdag { smoking -- bmi }", "undirected"),
        ("# nothing\n", "names no node"),
        ("absent.dot", "Cannot read absent"),
        ([("a", "b", "c")], "not an edge"),
        ([(f"a{i}", f"b{i}") for i in range(101)], "limit of 200 nodes"),
        ("digraph {\n" + "a -> b;\n" * 2_001 + "}", "2,000 edges"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_graph_names_the_cause(graph, message):
    with pytest.raises(UlibError, match=message):
        read_graph(graph, COLUMNS, label="y")


def test_paths_are_counted_without_listing_them():
    dense = nx.DiGraph([(str(a), str(b)) for a in range(50) for b in range(a + 1, 50)])
    assert count_paths(dense, "0") == 2**49
    assert len(named_routes("all", dense, "44")) == 32
    with pytest.raises(UlibError, match="the limit is 256"):
        named_routes("all", dense, "0")


@pytest.fixture(scope="module")
def chain():
    noise = np.random.default_rng(0).uniform(-1, 1, (2_000, 4))
    return pd.DataFrame(noise.cumsum(axis=1), columns=list("azmw"))


def test_lingam_finds_a_chain_and_respects_what_is_known(chain):
    assert set(discover_graph(chain).edges) == {("a", "z"), ("z", "m"), ("m", "w")}
    assert set(discover_graph(chain, forbidden=["a -> w"]).edges) == {("a", "z"), ("z", "m"), ("m", "w")}
    constrained = discover_graph(chain, forbidden=["* -> z"], required=[("a", "w")])
    assert constrained.in_degree("z") == 0
    assert constrained.has_edge("a", "w")
    with pytest.raises(UlibError, match="both required and forbidden"):
        discover_graph(chain, forbidden=["a -> *"], required=["a -> z"])


def test_fuzzing_with_a_learned_graph(chain):
    report = fuzz(lambda rows: expit(rows.w), chain, target="z", graph="lingam", falsify=False)
    assert report.verdict == "LEAK"
    assert report.details["Ranked paths"].path[0] == "z -> m"


def test_falsification_tells_the_true_graph_from_a_wrong_one():
    table = pd.DataFrame(
        np.random.default_rng(0).normal(size=(2_000, 7)).cumsum(axis=1), columns=list("abcdefg")
    )
    records, state = Records(table, list(table), None, 0), np.random.get_state()[1]  # noqa: NPY002
    assert falsification(records, nx.path_graph("abcdefg", nx.DiGraph), 0) == "not falsified"
    assert falsification(records, nx.path_graph("dagcfbe", nx.DiGraph), 0) == "falsified"
    assert (
        falsification(records, nx.transitive_closure(nx.path_graph("abc", nx.DiGraph)), 0) == "uninformative"
    )
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002


def test_a_missing_edge_is_exposed_by_the_family(audit, heart):
    wrong = heart.graph
    wrong.remove_edges_from([("smoking", "cholesterol"), ("bmi", "cholesterol")])

    def scorer(rows):
        return expit((rows.cholesterol - 200) / 30)

    report = audit(scorer, graph=wrong, edits=3, falsify=False)
    assert (report.verdict, report.provenance["assurance"]) == ("INCONCLUSIVE", "D")
    assert "leaks under the graph with bmi -> cholesterol" in " ".join(report.reasons)


def test_a_graph_that_dowhy_rejects_withholds_pass():
    table = pd.DataFrame(
        np.random.default_rng(0).normal(size=(500, 7)).cumsum(axis=1), columns=list("abcdefg")
    )
    options = {"target": "e", "graph": nx.path_graph("dagcfbe", nx.DiGraph), "columns": ["b"]}
    assert fuzz(lambda rows: 0.5 + 0 * rows.b, table, **options).verdict == "PASS"
    report = fuzz(lambda rows: 0.5 + 0 * rows.b, table, falsify=True, **options)
    assert (report.verdict, report.decided_by.rule) == ("INCONCLUSIVE", "graph's fit")


def test_grades(audit, heart):
    def scorer(rows):
        return expit((rows.m - 2) / 2)

    table = pd.DataFrame(
        np.random.default_rng(0).normal(size=(2_000, 6)).cumsum(axis=1), columns=list("abzmvw")
    )
    options = {"target": "z", "graph": "a -> b -> z -> m -> v -> w", "search_subgroups": False}
    assert audit(lambda rows: expit(heart.logit(rows)), budget=500).provenance["assurance"] == "A"
    assert (
        fuzz(scorer, table, alternatives=[options["graph"] + "; z -> v"], **options).provenance["assurance"]
        == "B"
    )
    assert fuzz(scorer, table, **options).provenance["assurance"] == "C"
    uneven = table.assign(m=table.z + np.sign(table.z) * (np.exp(table.w - table.v) - np.exp(0.5)))
    assert "mechanism of m" in fuzz(scorer, uneven, budget=100, **options).reasons[-1]
