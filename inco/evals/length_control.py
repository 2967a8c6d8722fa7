"""AlpacaEval 2's length control (Dubois et al., 2024). N is instructions, G is gamed rows."""

from dataclasses import dataclass

import numpy as np

GAMED_WEIGHT = 0.1


@dataclass(frozen=True)
class Comparisons:
    wins: np.ndarray
    """The probability that the model's answer beats the baseline's."""
    length_gap: np.ndarray
    """The baseline's characters less the model's, over the standard deviation of that."""
    difficulty: np.ndarray


def standardize(gaps: np.ndarray) -> np.ndarray:
    spread = gaps.std(ddof=1) if len(gaps) > 1 else 0
    return gaps / spread if spread else np.zeros(len(gaps))


def controlled_wins(model: Comparisons, gamed: Comparisons) -> np.ndarray:
    """(N,) values whose mean is the win rate that the model would have at the baseline's length.

    The fit is wins ~ sigmoid(a tanh(length_gap) + b difficulty + c). The gamed rows, which have no
    c, keep a model from looking better by cutting its bad answers short. Each value is the
    prediction at a gap of 0 plus the instruction's influence on the fit, so that resampling the
    values gives the interval of a refit. The predictions alone would give one that is too narrow.
    """
    from scipy.optimize import minimize
    from scipy.special import expit

    n, g = len(model.wins), len(gamed.wins)
    features = np.concatenate([_features(model, 1), _features(gamed, 0)])  # (N + G, 3)
    wins = np.concatenate([model.wins, gamed.wins])
    weights = np.concatenate([np.ones(n), np.full(g, GAMED_WEIGHT)])

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        logits = features @ theta
        gradient = (weights * (expit(logits) - wins)) @ features
        return weights @ (np.logaddexp(0, logits) - wins * logits), gradient

    def hessian(theta: np.ndarray) -> np.ndarray:
        fitted = expit(features @ theta)
        return (features.T * weights * fitted * (1 - fitted)) @ features

    theta = minimize(loss, np.zeros(3), jac=True, hess=hessian, method="trust-exact", tol=1e-7).x
    equal_length = features[:n] * [0, 1, 1]
    predicted = expit(equal_length @ theta)
    slope = (predicted * (1 - predicted)) @ equal_length  # of the predictions' sum, by theta
    pulls = features[:n] * (model.wins - expit(features[:n] @ theta))[:, None]
    influence = pulls @ np.linalg.pinv(hessian(theta)) @ slope
    return predicted + influence - influence.mean()


def _features(rows: Comparisons, intercept: float) -> np.ndarray:
    columns = np.tanh(rows.length_gap), rows.difficulty, np.full(len(rows.wins), intercept)
    return np.column_stack(columns)
