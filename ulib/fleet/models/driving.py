"""A driving policy, a rule-based teacher for it, and their episodes in the highway-env simulator."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ulib.errors import UlibError, require, unknown
from ulib.fleet.caching import cached_map
from ulib.fleet.compute import Compute
from ulib.fleet.store import Arrays
from ulib.fleet.weights import copy_model

ACTIONS = ("moving left", "holding", "moving right", "speeding up", "braking")
LEFT, HOLD, RIGHT, FASTER, SLOWER = range(5)
SIDES = ("ahead", "on the left", "on the right", "behind")
TRAFFIC = {"idm": "IDMVehicle", "aggressive": "AggressiveVehicle", "defensive": "DefensiveVehicle"}
# A state holds metres and metres a second in these units: presence, x, y (one lane), vx, vy.
UNITS = np.array([1, 20, 4, 5, 5], dtype=np.float32)
_SEEN, _CRUISE = 4, 25.0
_STATE = (1 + _SEEN) * len(UNITS)


class Scenario(NamedTuple):
    """One test of a driver: a road, its traffic (`idm`, `aggressive` or `defensive`), and their seed."""

    seed: int
    lanes: int = 3
    density: float = 1.0
    traffic: str = "idm"

    @classmethod
    def draw(cls, count: int, *, density: Sequence[float] = (0.5, 2.0), seed: int = 0) -> list["Scenario"]:
        """Random scenarios of two to four lanes. Drawing more with the same seed keeps the first ones."""
        rng = np.random.default_rng(seed)
        return [
            cls(
                int(rng.integers(2**31)),
                int(rng.integers(2, 5)),
                float(rng.uniform(density[0], density[1])),
                list(TRAFFIC)[rng.integers(len(TRAFFIC))],
            )
            for _ in range(count)
        ]


class Episodes(NamedTuple):
    """What happened in each scenario.

    Attributes:
        states: `[episodes, seconds, 25]`. After a crash the last state repeats.
        actions: `[episodes, seconds]`: left, hold, right, faster or slower as 0 to 4, and −1 after a crash.
        crash: The last action and where the other car then was, such as `braking, car ahead`; empty if none.
    """

    states: np.ndarray
    actions: np.ndarray
    crash: np.ndarray


def driving_policy(width: int = 64) -> nn.Module:
    """An untrained network from a state to the logits of the five actions."""
    hidden = nn.Linear(_STATE, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(width, len(ACTIONS)))


def drive(
    policy: nn.Module | None,
    scenarios: Sequence[Scenario],
    *,
    seconds: int = 30,
    vehicles: int = 20,
    compute: Compute | None = None,
) -> Episodes:
    """Run `policy`, or with None the teacher, in `highway-fast-v0`, with one decision a second.

    Episodes are spread over the workers and stored one by one, under the policy's weights.
    A state is the simulator's kinematics table: the car itself, then the four nearest others relative to it.
    In place of the car's distance travelled it has the room to its right.
    """
    if seconds < 1 or vehicles < 1:
        raise UlibError(f"An episode needs seconds and vehicles of at least 1, not {seconds} and {vehicles}.")
    for scenario in scenarios:
        if scenario.traffic not in TRAFFIC:
            raise unknown("traffic", scenario.traffic, TRAFFIC)
        if scenario.lanes < 1 or not scenario.density > 0 or scenario.seed < 0:
            raise UlibError(
                f"A scenario needs a lane, a density above 0 and a seed of 0 or more: {scenario}."
            )
    version = require("highway_env", "driving").__version__
    driver = None if policy is None else copy_model(policy).cpu().eval()
    compute = compute or Compute.choose("cpu")  # a GPU's default is one worker
    shared = driver, seconds, vehicles, version
    runs = cached_map(_episode, shared, scenarios, description="Driving", compute=compute)
    return Episodes(
        np.array([run["states"] for run in runs], np.float32).reshape(-1, seconds, _STATE),
        np.array([run["actions"] for run in runs], np.int64).reshape(-1, seconds),
        np.array([_crash(run) for run in runs], str),
    )


def teacher(state: np.ndarray) -> int:
    """Keep a headway: speed up on a clear lane, change to a clearly better one, and otherwise brake."""
    table = state.reshape(-1, len(UNITS))
    right, left = table[0, 1:3]  # in lanes
    own = round(left)
    others = table[1:] * UNITS

    def headway(lane: int) -> float:
        """The distance to the next car in that lane, two seconds from now."""
        if not 0 <= lane <= round(left + right):
            return -np.inf
        in_lane = (car for car in others if car[0] and abs(car[2] + (left - lane) * UNITS[2]) < 3)
        return min([60.0, *(x + 2 * min(vx, 0) for _, x, _, vx, _ in in_lane if x > 0 or lane != own)])

    ahead = headway(own)
    side = max((LEFT, RIGHT), key=lambda action: headway(own + action - HOLD))
    if ahead > 35:
        return FASTER
    if headway(own + side - HOLD) > max(ahead + 10, 15):
        return side
    return HOLD if ahead > 20 else SLOWER


def simulator(scenario: Scenario, seconds: int, vehicles: int) -> Any:
    """The scenario's environment, reset."""
    env = require("highway_env.envs.highway_env", "driving").HighwayEnvFast(
        {
            "lanes_count": scenario.lanes,
            "vehicles_density": scenario.density,
            "other_vehicles_type": f"highway_env.vehicle.behavior.{TRAFFIC[scenario.traffic]}",
            "vehicles_count": vehicles,
            "duration": seconds,
            # The simulator's own table goes through pandas, which takes almost as long as the physics.
            "observation": {"type": "AttributesObservation", "attributes": []},
        }
    )
    env.reset(seed=scenario.seed)
    return env


def observe(env: Any) -> np.ndarray:
    ego = env.vehicle
    table = np.zeros((1 + _SEEN, len(UNITS)), np.float32)
    others = env.road.close_objects_to(ego, env.PERCEPTION_DISTANCE, count=_SEEN, see_behind=False)
    for row, car in enumerate(others, start=1):
        table[row] = [1, *(car.position - ego.position), *(car.velocity - ego.velocity)]
    table[0] = [1, 0, ego.position[1], ego.velocity[0] - _CRUISE, ego.velocity[1]]
    table /= UNITS
    table[0, 1] = env.config["lanes_count"] - 1 - table[0, 2]
    return table.ravel()


def _episode(shared: tuple[nn.Module | None, int, int, str], scenario: Scenario) -> Arrays:
    policy, seconds, vehicles, _ = shared
    env = simulator(scenario, seconds, vehicles)
    states = np.zeros((seconds, _STATE), np.float32)
    actions = np.full(seconds, -1)
    for second in range(seconds):
        states[second:] = state = observe(env)
        with torch.no_grad():
            actions[second] = teacher(state) if policy is None else policy(torch.tensor(state[None])).argmax()
        # Wrecks slide through each other, so note where everyone was before the step.
        offsets = {car: car.position - env.vehicle.position for car in env.road.vehicles}
        env.step(int(actions[second]))
        if env.vehicle.crashed:
            return {"states": states, "actions": actions, "side": np.array(_side(*offsets[_car_hit(env)]))}
    return {"states": states, "actions": actions, "side": np.array(-1)}


def _car_hit(env: Any) -> Any:
    others = (car for car in env.road.vehicles if car is not env.vehicle)
    return min(others, key=lambda car: (not car.crashed, np.linalg.norm(car.position - env.vehicle.position)))


def _side(along: float, across: float) -> int:
    if abs(across) < UNITS[2] / 2:
        return SIDES.index("ahead" if along > 0 else "behind")
    return SIDES.index("on the right" if across > 0 else "on the left")


def _crash(run: Arrays) -> str:
    last = run["actions"][run["actions"] >= 0][-1]
    return f"{ACTIONS[last]}, car {SIDES[run['side'].item()]}" if run["side"].item() >= 0 else ""
