import numpy as np
import pytest
import torch

from ulib.errors import UlibError
from ulib.fleet import Compute, Scenario, drive, driving_policy
from ulib.fleet.models import driving

pytest.importorskip("highway_env")
SHORT = {"seconds": 6, "vehicles": 5}
JAMS = [Scenario(seed, lanes=2, density=2.0) for seed in range(4)]


def always(action):
    policy = torch.nn.Linear(25, 5)
    policy.load_state_dict({"weight": torch.zeros(5, 25), "bias": torch.eye(5)[action]})
    return policy


def state(lane, lanes, *cars):
    table = np.zeros((5, 5), np.float32)
    table[0] = [1, lanes - 1 - lane, lane, 0, 0]
    for row, (ahead, lanes_over) in enumerate(cars, start=1):
        table[row] = [1, ahead, 4 * lanes_over, 0, 0] / driving.UNITS
    return table.ravel()


@pytest.mark.parametrize(
    ("seen", "action"),
    [
        (state(1, 3), driving.FASTER),
        (state(1, 3, (15, 0), (5, 1)), driving.LEFT),
        (state(1, 3, (15, 0), (-5, -1)), driving.RIGHT),
        (state(0, 2, (15, 0), (5, 1)), driving.SLOWER),
        (state(0, 1, (30, 0)), driving.HOLD),
    ],
)
def test_the_teacher_keeps_its_headway_and_stays_on_the_road(seen, action):
    assert driving.teacher(seen) == action


def test_a_state_is_the_simulators_own_kinematics_table():
    from highway_env.envs.common.observation import KinematicObservation

    env = driving.simulator(Scenario(3, lanes=4, density=1.5), 5, 8)
    for action in (driving.LEFT, driving.FASTER, driving.RIGHT):
        env.step(action)
        theirs = KinematicObservation(env, normalize=False).observe()
        ours = driving.observe(env).reshape(5, 5) * driving.UNITS
        np.testing.assert_allclose(ours[1:], theirs[1:], atol=1e-4)
        np.testing.assert_allclose(ours[0, 2:] + [0, 25, 0], theirs[0, 2:], atol=1e-4)


def test_full_throttle_in_one_lane_hits_the_car_ahead():
    episodes = drive(always(driving.FASTER), [Scenario(0, lanes=1, density=2.0)], seconds=10, vehicles=3)
    assert episodes.crash.tolist() == ["speeding up, car ahead"]
    assert episodes.actions[0, 0] == driving.FASTER
    assert episodes.actions[0, -1] == -1


def test_the_teacher_survives_light_traffic():
    episodes = drive(None, Scenario.draw(4, density=(0.4, 0.6)), **SHORT)
    assert episodes.crash.tolist() == [""] * 4
    assert episodes.states.shape == (4, 6, 25)


def test_episodes_are_stored_one_by_one_under_the_weights(empty_cache):
    def stored():
        return len([path for path in empty_cache.rglob("*") if path.is_file()])

    drive(always(driving.HOLD), JAMS[:2], **SHORT)
    drive(always(driving.HOLD), JAMS[1:3], **SHORT)
    assert stored() == 3
    assert (drive(always(driving.SLOWER), JAMS[:1], **SHORT).actions[0, 0]) == driving.SLOWER
    assert stored() == 4


@pytest.mark.slow
def test_workers_give_the_same_episodes(tmp_path, monkeypatch):
    policy, results = driving_policy(8), []
    for workers in (1, 2):
        monkeypatch.setenv("ULIB_CACHE", str(tmp_path / str(workers)))
        results.append(drive(policy, JAMS, compute=Compute.choose(workers=workers), **SHORT))
    for alone, spread in zip(*results, strict=True):
        np.testing.assert_array_equal(alone, spread)
    assert policy.training


def test_more_scenarios_extend_fewer_and_none_is_allowed():
    assert Scenario.draw(5, seed=1)[:3] == Scenario.draw(3, seed=1)
    assert drive(None, [], **SHORT).states.shape == (0, 6, 25)


@pytest.mark.parametrize(
    ("scenario", "message"),
    [(Scenario(0, traffic="agressive"), "aggressive"), (Scenario(0, lanes=0), "a lane")],
)
def test_bad_scenarios_are_refused(scenario, message):
    with pytest.raises(UlibError, match=message):
        drive(None, [scenario])
