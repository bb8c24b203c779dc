"""A made-up model of heart disease in which every path effect is known. Its numbers are not medical ones."""

from dataclasses import dataclass

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import expit

from ulib.causal.model.mechanisms import Equation

_CAUSES = {
    "smoking": ["age", "sex"],
    "bmi": ["age", "smoking"],
    "pressure": ["age", "sex", "smoking", "bmi"],
    "cholesterol": ["age", "smoking", "bmi"],
}
_NOISE = {"bmi": 6, "pressure": 15, "cholesterol": 40}


@dataclass(frozen=True, kw_only=True)
class Heart:
    """Smoking raises pressure and cholesterol and lowers BMI, which raises both. Noise is uniform.

    Args:
        gamma: How much more each unit of BMI raises pressure from the age of 60.
    """

    gamma: float = 0.0

    @property
    def graph(self) -> nx.DiGraph:
        """The true graph, without the label `disease`."""
        return nx.DiGraph([(cause, effect) for effect, causes in _CAUSES.items() for cause in causes])

    @property
    def equations(self) -> dict[str, Equation]:
        """The true mean of each continuous column given its causes, for `fuzz`."""

        def bmi(x: pd.DataFrame) -> pd.Series:
            return 27 + 0.05 * (x.age - 55) - x.smoking

        def pressure(x: pd.DataFrame) -> pd.Series:
            slope = 1.5 + self.gamma * (x.age >= 60)
            return 125 + 0.5 * (x.age - 55) + 3 * x.sex + 8 * x.smoking + slope * (x.bmi - 27)

        def cholesterol(x: pd.DataFrame) -> pd.Series:
            return 200 + 0.4 * (x.age - 55) + 10 * x.smoking + 2 * (x.bmi - 27)

        return {"bmi": bmi, "pressure": pressure, "cholesterol": cholesterol}

    @staticmethod
    def logit(rows: pd.DataFrame, *, smoking: float = 0.6, bmi: float = 0.05) -> np.ndarray:
        """The true log-odds of disease, or a linear scorer with other weights on smoking and BMI."""
        terms = {
            "age": (0.04, 55),
            "sex": (0.3, 0),
            "smoking": (smoking, 0),
            "bmi": (bmi, 27),
            "pressure": (0.03, 125),
            "cholesterol": (0.005, 200),
        }
        parts = [weight * (rows[name].to_numpy() - usual) for name, (weight, usual) in terms.items()]
        return np.sum(parts, 0) - 1.5

    def sample(self, rows: int, *, people: pd.DataFrame | None = None, seed: int = 0) -> pd.DataFrame:
        """Draw patients. With `people`, their `age` and `sex` are resampled from those real records."""
        rng = np.random.default_rng(seed)
        if people is None:
            table = pd.DataFrame({"age": rng.uniform(30, 80, rows), "sex": rng.integers(2, size=rows)})
        else:
            table = people[["age", "sex"]].iloc[rng.integers(len(people), size=rows)].reset_index(drop=True)
        table["smoking"] = rng.binomial(1, expit(-0.8 - 0.02 * (table.age - 55) + 0.4 * table.sex))
        for name, equation in self.equations.items():
            table[name] = equation(table) + rng.uniform(-_NOISE[name], _NOISE[name], rows)
        table["disease"] = rng.binomial(1, expit(self.logit(table)))
        return table
