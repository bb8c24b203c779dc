"""Path effects against answers known by other means."""

from itertools import pairwise

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

from ulib.causal import Counterfactuals, Heart
from ulib.causal.graphs import read_graph
from ulib.causal.model.encoding import Records
from ulib.causal.model.routes import named_routes
from ulib.causal.model.scm import CausalModel

BUNDLES = ["direct", "smoking -> bmi", "smoking -> pressure", "smoking -> cholesterol"]


@pytest.fixture(scope="module")
def known(heart, patients):
    return Counterfactuals(patients, target="smoking", graph=heart.graph, equations=heart.equations)


@pytest.mark.parametrize(
    ("path", "effect"),
    [
        ("direct", 0.6),
        ("smoking -> pressure -> model", 0.24),
        ("smoking -> cholesterol -> model", 0.05),
        ("smoking -> bmi -> model", -0.05),
        ("smoking -> bmi -> pressure -> model", -0.045),
        ("smoking -> bmi -> cholesterol -> model", -0.01),
        ("smoking -> ... -> pressure -> model", 0.195),
        ("total", 0.785),
    ],
)
def test_each_heart_path_is_its_product_of_coefficients(heart, known, path, effect):
    np.testing.assert_allclose(known.effects(heart.logit, [path])[path], effect, atol=1e-9)


def test_heart_without_the_direct_term(heart, known):
    logit = known.effects(lambda rows: heart.logit(rows, smoking=0))
    np.testing.assert_allclose(logit[["total", *BUNDLES]] - [0.185, 0, -0.105, 0.24, 0.05], 0, atol=1e-9)
    many = heart.sample(100_000)
    assert many.disease.mean() == pytest.approx(0.30, abs=0.01)
    world = Counterfactuals(many, target="smoking", graph=heart.graph, equations=heart.equations)
    chance = world.effects(lambda rows: expit(heart.logit(rows, smoking=0))).mean()
    expected = {"total": 0.0306, "smoking -> pressure": 0.0398, "smoking -> bmi": -0.0171}
    assert chance[list(expected)].to_dict() == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize(("weight", "index"), [(0.05, 1 - 0.185 / 0.395), (0.235, 1)])
def test_heart_cancellation_index(heart, audit, cell, weight, index):
    report = audit(lambda rows: heart.logit(rows, smoking=0, bmi=weight), bounds=(-8, 8), budget=3_000)
    kappa = cell(report, "total", "cancellation")
    assert kappa.value == pytest.approx(index, abs=1e-9)
    assert kappa.low <= index <= kappa.high
    assert cell(report, "total", "interaction").value == pytest.approx(0, abs=1e-9)


def test_heart_paths_cancel_exactly(heart, known):
    logit = known.effects(lambda rows: heart.logit(rows, smoking=0, bmi=0.235))
    np.testing.assert_allclose(logit[["total", *BUNDLES]] - [0, 0, -0.29, 0.24, 0.05], 0, atol=1e-9)


def test_heart_pressure_path_doubles_from_sixty():
    heart = Heart(gamma=1.5)
    table = heart.sample(40_000)
    world = Counterfactuals(table, target="bmi", graph=heart.graph, equations=heart.equations, shift=5)
    effect = world.effects(heart.logit)["bmi -> pressure"]
    np.testing.assert_allclose(effect, np.where(world.factual.age >= 60, 0.45, 0.225), atol=1e-9)
    assert effect.mean() == pytest.approx(0.315, abs=0.003)


def test_redrawn_noise_invents_the_effect_that_shared_noise_does_not(heart):
    table = heart.sample(40_000)
    records = Records(table, list(heart.graph), None, 0)
    pressure = CausalModel(records, heart.graph, "smoking", equations=heart.equations).mechanisms["pressure"]
    rows, rng = records.values, np.random.default_rng(0)
    noise = pressure.abduct(rows, rng)
    for used, expected, slack in ((noise, 0, 1e-9), (rng.permutation(noise), 0.30, 0.005)):
        change = heart.logit(table.assign(pressure=pressure.respond(rows, used))) - heart.logit(table)
        assert abs(change).mean() == pytest.approx(expected, abs=slack)


def test_a_recanting_witness_is_flagged_and_a_bundle_is_not(heart, audit):
    paths = ["smoking -> bmi -> pressure -> model", "smoking -> pressure -> model"]
    notes = audit(lambda rows: expit(heart.logit(rows)), paths=paths, budget=500).notes
    assert [note.split(":")[0] for note in notes if "witness" in note] == [
        f"{paths[0]} has the recanting witness bmi"
    ]


def test_total_effects_agree_with_dowhy():
    from dowhy import gcm

    rng = np.random.default_rng(0)
    table = pd.DataFrame({"c": rng.normal(size=600)})
    table["z"] = table.c + rng.normal(size=600)
    table["a"] = 2 * table.z - table.c + rng.uniform(-1, 1, 600)
    table["b"] = 0.5 * table.a - table.z + rng.laplace(size=600)
    graph = nx.DiGraph([("c", "z"), ("c", "a"), ("z", "a"), ("z", "b"), ("a", "b")])
    ours = Counterfactuals(table, target="z", graph=graph, shift=1.5)
    theirs = gcm.InvertibleStructuralCausalModel(graph.copy())
    theirs.set_causal_mechanism("c", gcm.EmpiricalDistribution())
    for node in "zab":
        theirs.set_causal_mechanism(node, gcm.AdditiveNoiseModel(gcm.ml.create_linear_regressor()))
    gcm.fit(theirs, table.drop(ours.factual.index))
    expected = gcm.counterfactual_samples(theirs, {"z": lambda z: z + 1.5}, observed_data=ours.factual)
    np.testing.assert_allclose(ours.inputs("total")[list(table)], expected[list(table)], atol=1e-6)


@pytest.fixture(scope="module")
def mixed():
    """A chain through every kind of column, with the table that each value of z would give."""

    def draw(z):
        rng, n = np.random.default_rng(1), len(z)
        c = rng.uniform(-2, 2, n)
        grade = np.digitize(1.5 * z + rng.logistic(size=n), [-1, 0.5, 2])
        job = (np.column_stack([0 * z, 1.5 * z, grade - 1.5]) + rng.gumbel(size=(n, 3))).argmax(axis=1)
        pay = 3 * z * (c > 0) + (job == 1) + rng.normal(0, 0.3, n)
        visits = np.rint(20 + 0.4 * z + rng.normal(0, 5, n)).astype("int16")
        hours = np.where(rng.random(n) < expit(1 - z), 40, rng.integers(41, 80, n))
        names = np.array(["clerk", "nurse", "pilot"])[job]
        columns = {"c": c, "z": z, "grade": grade, "job": names, "pay": pay, "visits": visits, "hours": hours}
        return pd.DataFrame(columns)

    z = np.random.default_rng(0).integers(2, size=6_000)
    edges = ["z -> grade, job, pay, visits, hours", "grade -> job -> pay", "c -> pay"]
    records = Records(table := draw(z), list(table), None, 0)
    return CausalModel(records, read_graph(edges, list(table)), "z"), table, draw(1 - z)


def test_fitted_counterfactuals_match_the_true_ones_of_every_kind(mixed):
    world, table, truth = mixed
    assert world.mechanisms["pay"].learner == "boosted trees"
    assert world.mechanisms["visits"].learner == "linear"
    rows = world.records.probing
    inputs = world.inputs(world.probes(rows, (0,)), named_routes("total", world.graph, "z")[0])
    ours, factual, truth = world.records.frame(inputs, list(table)), table.iloc[rows], truth.iloc[rows]
    assert ours.dtypes.equals(table.dtypes)
    rising = factual.z.to_numpy() == 0
    for name, slack in (("grade", 0.08), ("pay", 0.08), ("visits", 0.3), ("hours", 1.2)):
        change, true_change = (frame[name].to_numpy() - factual[name].to_numpy() for frame in (ours, truth))
        assert change[rising].mean() == pytest.approx(true_change[rising].mean(), abs=slack)
    assert (ours.grade.to_numpy() >= factual.grade.to_numpy())[rising].all()
    assert np.abs(ours.pay.to_numpy() - truth.pay.to_numpy()).mean() < 0.5
    moves, true_moves = (pd.crosstab(factual.job.values, f.job.values, normalize=True) for f in (ours, truth))
    np.testing.assert_allclose(moves, true_moves, atol=0.025)


def test_abducted_noise_reproduces_every_row(mixed):
    world = mixed[0]
    rows = world.records.values
    for name, mechanism in world.mechanisms.items():
        again = mechanism.respond(rows, mechanism.abduct(rows, np.random.default_rng(0)))
        np.testing.assert_allclose(again, world.records.of(name, rows), atol=1e-9)


def test_a_discrete_mechanism_need_not_be_linear():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"z": rng.integers(2, size=2_000), "c": rng.uniform(-1, 1, 2_000)})
    table["m"] = (table.z == 1) ^ (table.c > 0) ^ (rng.random(2_000) < 0.03)
    world = Counterfactuals(table, target="z", graph="z, c -> m")
    assert (world.inputs("total").m != world.factual.m).mean() > 0.85


def test_gumbel_noise_gives_the_interventional_distribution():
    rng = np.random.default_rng(0)
    z = rng.integers(2, size=20_000)
    logits = np.array([[1.0, 0, -1], [-1, 0.5, 1]])
    table = pd.DataFrame(
        {"z": z, "m": np.array(list("abc"))[(logits[z] + rng.gumbel(size=(len(z), 3))).argmax(1)]}
    )
    after = Counterfactuals(table, target="z", graph=[("z", "m")]).inputs("total")
    shares = pd.crosstab(after.z, after.m, normalize="index")
    np.testing.assert_allclose(shares, softmax(logits, axis=1), atol=0.025)


def test_routes_agree_with_walking_every_path_backwards(mixed):
    world, records = mixed[0], mixed[0].records
    probes = world.probes(records.probing[:60], (0,))

    def value(walked, chosen):
        """The definition: the target takes its new value only if the path walked from the model is chosen."""
        node = walked[0]
        if node == "z":
            return probes.new if chosen(walked) else probes.old
        if node not in world.mechanisms:
            return records.of(node, probes.factual)
        causes, mechanism = probes.factual.copy(), world.mechanisms[node]
        for parent in mechanism.parents:
            causes[:, records.position[parent]] = value((parent, *walked), chosen)
        return mechanism.respond(causes, probes.noise[mechanism])

    rules = {
        "total": lambda nodes, path: True,
        "direct": lambda nodes, path: path == nodes,
        "single": lambda nodes, path: path == nodes,
        "first hop": lambda nodes, path: path[:2] == nodes,
        "entry": lambda nodes, path: path[-1] == nodes[-1],
    }
    routes = named_routes(["total", "z -> grade", "z -> job", "all", "entries"], world.graph, "z")
    assert all(
        world.graph.has_edge(*edge) for r in routes if r.kind == "single" for edge in pairwise(r.nodes)
    )
    for route in routes:
        fast = world.inputs(probes, route)
        slow = [value((n,), lambda path, r=route: rules[r.kind](r.nodes, path)) for n in records.columns]
        np.testing.assert_allclose(fast, np.column_stack(slow), atol=1e-9, err_msg=route.name)


def test_a_discrete_target_always_takes_another_level_in_proportion():
    table = pd.DataFrame({"z": np.repeat(list("abc"), [6_000, 3_000, 1_000])})
    world = Counterfactuals(table, target="z", graph=["z"])
    shares = pd.crosstab(world.factual.z, world.inputs("direct").z, normalize="index")
    np.testing.assert_allclose(shares, [[0, 3 / 4, 1 / 4], [6 / 7, 0, 1 / 7], [2 / 3, 1 / 3, 0]], atol=0.05)
    assert not np.diag(shares).any()
