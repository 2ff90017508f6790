"""How far another seed would move a score, and how much of a chosen candidate's lead is luck.

docs/analysis.md gives the method, and benchmarks/intervals.py the simulations behind its constants.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from scaling.stats.candidates import Candidates
from scaling.stats.estimate import Estimate
from scaling.stats.noise_trend import relative_variances

# Neighbours score within 2 points of a candidate, or within this many standard deviations of a seed if that is more.
_NEAR_POINTS, _NEAR_DEVIATIONS = 0.02, 5
# With too few that near, the nearest others join them, up to this many times as far.
_FARTHEST, _FEW_DEGREES = 4, 6
# All its neighbours together count as this many degrees of freedom at most, since they are not quite like it.
_BORROWED_DEGREES = 12
# Contenders are within this many standard errors of the leader on validation data.
_CONTENDING = 2.5
# The p-value of the leader's lead at which it is as likely as not that the contenders are all equal.
_EVEN_ODDS = 0.4


@dataclass(frozen=True)
class _Pool:
    """The variance of one seed's score, from the candidates `members` with their `weights`."""

    members: np.ndarray
    weights: np.ndarray
    variance: float
    degrees_of_freedom: float


def _residuals(replicates: np.ndarray) -> np.ndarray:
    return np.nan_to_num(replicates - np.nanmean(replicates, axis=1, keepdims=True))


def _group_sums(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    sums = np.zeros((group.max() + 1, *values.shape[1:]))
    np.add.at(sums, group, values)
    return sums


class Noise:
    """The seed noise of a table's candidates, each of which is named by its row in `candidates.scores`."""

    def __init__(self, candidates: Candidates, axis: str) -> None:
        points, scores = candidates.points, candidates.scores
        self.metric, self.value, self.choice = (
            candidates.metric,
            points["value"].to_numpy(),
            points["choice"].to_numpy(),
        )
        self.family, self.config = points["family"].factorize()[0], points["config_id"].to_numpy()
        self.seeds, self.location = np.isfinite(scores).sum(axis=1), np.nanmedian(scores, axis=1)
        self._scores, choices = _residuals(scores), _residuals(candidates.choices)
        self._measured, self._degrees = np.isfinite(scores), self.seeds - 1
        divisor = np.maximum(self._degrees, 1)
        self._variance = (self._scores**2).sum(axis=1) / divisor
        self._choice_variance = (choices**2).sum(axis=1) / divisor
        self._covariance = (self._scores * choices).sum(axis=1) / divisor
        self._diverged = points["diverged_seeds"].to_numpy() > 0
        # Seeds that tie exactly say nothing, and one that diverged says nothing about other settings.
        self._informative = (self._variance > 1e-24) & ~self._diverged
        self._trend = relative_variances(candidates, axis, self._variance, self._degrees * self._informative)
        self._pools: dict[int, _Pool | None] = {}

    @cached_property
    def correlations(self) -> tuple[float, float]:
        """How one seed's errors correlate between a family's configurations, and between the lengths of one."""
        rows = np.flatnonzero(self._informative)
        if len(rows) < 2:
            return 0.0, 0.0
        config, family = self.config[rows], self.family[rows]
        typical = (np.bincount(config, self._variance[rows]) / np.maximum(np.bincount(config), 1))[config]
        # Scaled down where they are noisier than most, so that a few wild configurations do not decide.
        errors = self._scores[rows] / np.sqrt(np.maximum(typical, 2 * np.median(typical)))[:, None]
        counts = self._measured[rows] * np.sqrt(1 - 1 / self.seeds[rows])[:, None]
        products, pairs = (
            np.diff([0, *((_group_sums(values, group) ** 2).sum() for group in (np.arange(len(rows)), config, family))])
            for values in (errors, counts)
        )
        own, within, between = (
            total / count if count > 1e-9 else np.nan for total, count in zip(products, pairs, strict=True)
        )
        across = float(np.clip(np.nan_to_num(between / own), 0, 1))
        return across, float(np.clip(np.nan_to_num(within / own), across, 1))

    def correlation_matrix(self, members: np.ndarray) -> np.ndarray:
        across, within = self.correlations
        matrix = np.where(self.config[members, None] == self.config[members], within, across)
        np.fill_diagonal(matrix, 1)
        return matrix

    def _effective_degrees(self, members: np.ndarray, weights: np.ndarray) -> float:
        """Return Satterthwaite's degrees of freedom for a weighted mean of variances whose errors correlate."""
        across, within = np.square(self.correlations)
        spread = weights / weights.sum() / np.sqrt(self._degrees[members])
        by_config = (np.bincount(self.config[members], spread) ** 2).sum()
        return float(1 / ((1 - within) * spread @ spread + (within - across) * by_config + across * spread.sum() ** 2))

    def _width(self, candidate: int, nearest: np.ndarray) -> float:
        deviation = np.sqrt(np.median(self._variance[nearest[:8]]))
        error = min(self.location[candidate], 1 - self.location[candidate])
        return max(_NEAR_DEVIATIONS * deviation, min(_NEAR_POINTS, error / 2) * self.metric.in_points)

    def _nearest(self, candidate: int, family: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a family's informative candidates, and their distances from a candidate's score, nearest first."""
        rows = np.flatnonzero(self._informative & (self.family == family))
        distances = np.abs(self.location[rows] - self.location[candidate])
        order = np.argsort(distances, kind="stable")
        return rows[order], distances[order]

    def _pool(self, candidate: int) -> _Pool | None:
        """Pool a candidate's own seeds with its neighbours' in its family."""
        if candidate in self._pools:
            return self._pools[candidate]
        rows, distances = self._nearest(candidate, self.family[candidate])
        if self._diverged[candidate] or not len(rows):
            rows = np.array([candidate] if self._degrees[candidate] else [], int)
        else:
            width = self._width(candidate, rows)
            count = max(1, int((distances <= width).sum()))
            while count < len(rows) and distances[count] <= _FARTHEST * width:
                if self._effective_degrees(rows[:count], self._degrees[rows[:count]]) >= _FEW_DEGREES:
                    break
                count += 1
            rows = rows[:count]
        self._pools[candidate] = self._pooled(candidate, rows) if len(rows) else None
        return self._pools[candidate]

    def _pooled(self, candidate: int, rows: np.ndarray) -> _Pool:
        weights, others = self._degrees[rows].astype(float), rows != candidate
        weights[others] *= min(1, _BORROWED_DEGREES / max(weights[others].sum(), 1))
        degrees_of_freedom = min(self._effective_degrees(rows, weights), weights.sum())
        weights *= self._trend[candidate] / self._trend[rows] / weights.sum()
        return _Pool(rows, weights, float(weights @ self._variance[rows]), degrees_of_freedom)

    def _topped_up(self, candidate: int, own: _Pool) -> Estimate:
        """Return one seed's variance. Few seeds may miss a rare bad one, so other families can raise it."""
        lacking, alone = _BORROWED_DEGREES - own.degrees_of_freedom, Estimate(0.0, own.variance, own.degrees_of_freedom)
        if lacking <= 0 or self._diverged[candidate]:
            return alone
        others: list[_Pool] = []
        for family in (family for family in range(self.family.max() + 1) if family != self.family[candidate]):
            rows, distances = self._nearest(candidate, family)
            if len(rows) and distances[0] <= _FARTHEST * self._width(candidate, rows):
                others += filter(None, [self._pool(rows[0])])
        if not others:
            return alone
        degrees = np.array([pool.degrees_of_freedom for pool in (own, *others)])
        weights = degrees * np.append(1, np.full(len(others), min(1, lacking / degrees[1:].sum())))
        parts = weights / weights.sum() * [pool.variance for pool in (own, *others)]
        satterthwaite = parts.sum() ** 2 / (parts**2 / degrees).sum()
        together = Estimate(0.0, parts.sum(), min(satterthwaite, weights.sum()))
        # They never narrow an interval, since this family may be the noisier one.
        return max(alone, together, key=lambda estimate: estimate.interval()[1])

    def _luck(self, leader: int, rivals: np.ndarray, seed_variance: float) -> tuple[float, float]:
        """Return how far the leader's validation score flatters it, and what allowing for that adds to its variance.

        Either its contenders are all equal, and their mean is the best guess, or it stands alone, and its own is.
        """
        rivals = rivals[~self._diverged[rivals] | (rivals == leader)]
        variances = seed_variance * (1 / self.seeds[leader] + 1 / self.seeds[rivals])
        contenders = rivals[self.choice[leader] - self.choice[rivals] <= _CONTENDING * np.sqrt(variances)]
        if (count := len(contenders)) < 2:
            return 0.0, 0.0
        # What the contenders' errors share cannot have favoured one of them.
        across, within = self.correlations
        alike = ((np.bincount(self.config[contenders]) ** 2).sum() - count) / (count * (count - 1))
        private = seed_variance * max(1 - across - alike * (within - across), 1e-9)
        own, pooled = private / self.seeds[leader], private / self.seeds[contenders].sum()
        lead = self.choice[leader] - np.average(self.choice[contenders], weights=self.seeds[contenders])
        p_value = 1 - ndtr(lead / np.sqrt(own - pooled)) ** count
        equal = p_value / (p_value + _EVEN_ODDS)
        return equal * lead, equal * (pooled - own) + equal * (1 - equal) * lead**2

    def estimate(self, leader: int, rivals: np.ndarray) -> Estimate:
        """Return the true score of a candidate that was chosen from some `rivals`, which include it."""
        if (pool := self._pool(leader)) is None:
            return Estimate(self.value[leader], np.nan, np.nan)
        seed = self._topped_up(leader, pool)
        value, variance = self.value[leader], seed.variance / self.seeds[leader]
        if (choice_variance := pool.weights @ self._choice_variance[pool.members]) > 1e-24 < pool.variance:
            # Luck on validation data reaches the reported score as far as their errors go together.
            slope = pool.weights @ self._covariance[pool.members] / choice_variance
            slope = self.metric.sign * max(0, self.metric.sign * slope)
            luck, extra = self._luck(leader, rivals, choice_variance * seed.variance / pool.variance)
            value, variance = value - slope * luck, variance + slope**2 * extra
        return Estimate(value, variance, seed.degrees_of_freedom)
