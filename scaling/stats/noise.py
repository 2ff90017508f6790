"""How far another seed would move a score, and how much of a chosen candidate's lead is luck.

docs/statistics.md gives the method, and benchmarks/intervals.py the simulations behind its constants.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from scaling.stats.candidates import Candidates
from scaling.stats.estimate import Estimate
from scaling.stats.noise_trend import relative_variances

# Neighbours score within 2 points of a candidate, or within this many standard deviations of a seed if that is more.
_NEAR_POINTS = 0.02
_NEAR_DEVIATIONS = 5
# That standard deviation is the median over this many of the nearest candidates.
_NEAREST_FOR_DEVIATION = 8
# A pool with under `_FEW_DEGREES` degrees of freedom takes in further candidates, up to `_MAX_WIDTHS` times as far.
_FEW_DEGREES = 6
_MAX_WIDTHS = 4
# A candidate's neighbours count as this many degrees of freedom at most, since they are not quite like it.
_BORROWED_DEGREES = 12
# Contenders are within this many standard errors of the leader on validation data.
_CONTENDING = 2.5
# The p-value of the leader's lead at which it is as likely as not that the contenders are all equal.
_EVEN_ODDS = 0.4
# A smaller variance is only rounding.
_NO_VARIANCE = 1e-24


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
    """The seed noise of a table's candidates, each of which is named by its row in `candidates.scores`.

    A candidate has too few seeds to show its own variance, so that is pooled with the variances of its neighbours: the
    candidates of its family that score about the same.
    """

    def __init__(self, candidates: Candidates, axis: str) -> None:
        points = candidates.points
        self.metric = candidates.metric
        self.value = points["value"].to_numpy()
        self.choice = points["choice"].to_numpy()
        self.family = points["family"].factorize()[0]
        self.config = points["config_id"].to_numpy()
        self.median = np.nanmedian(candidates.scores, axis=1)
        self._measured = np.isfinite(candidates.scores)
        self.seeds = self._measured.sum(axis=1)
        self._degrees = self.seeds - 1

        self._residuals = _residuals(candidates.scores)
        choice_residuals = _residuals(candidates.choices)
        divisor = np.maximum(self._degrees, 1)
        self._variance = (self._residuals**2).sum(axis=1) / divisor
        self._choice_variance = (choice_residuals**2).sum(axis=1) / divisor
        self._covariance = (self._residuals * choice_residuals).sum(axis=1) / divisor
        self._diverged = points["diverged_seeds"].to_numpy() > 0
        # Seeds that tie exactly say nothing, and one that diverged says nothing about other settings.
        self._informative = (self._variance > _NO_VARIANCE) & ~self._diverged
        self._trend = relative_variances(candidates, axis, self._variance, self._degrees * self._informative)
        self._pools: dict[int, _Pool | None] = {}

    @cached_property
    def correlations(self) -> tuple[float, float]:
        """How one seed's errors correlate between a family's configurations, and between the lengths of one."""
        rows = np.flatnonzero(self._informative)
        if len(rows) < 2:
            return 0.0, 0.0
        config = self.config[rows]
        typical = (np.bincount(config, self._variance[rows]) / np.maximum(np.bincount(config), 1))[config]
        # Scaled down where they are noisier than most, so that a few wild configurations do not decide.
        errors = self._residuals[rows] / np.sqrt(np.maximum(typical, 2 * np.median(typical)))[:, None]
        # Summed in the same way as the errors, these count the products, less what taking out the means has cost.
        counts = self._measured[rows] * np.sqrt(1 - 1 / self.seeds[rows])[:, None]

        def sums_of_products(values: np.ndarray) -> np.ndarray:
            """Sum one seed's products: of a candidate with itself, within a configuration, and across configurations.

            A group's squared sum holds the products of all its pairs. The groupings are nested, so the difference from
            one to the next holds the pairs that the wider one adds.
            """
            groupings = (np.arange(len(rows)), config, self.family[rows])
            nested_sums = [(_group_sums(values, group) ** 2).sum() for group in groupings]
            return np.diff(nested_sums, prepend=0)

        variance, within_config, across_configs = (
            total / pairs if pairs > 1e-9 else np.nan
            for total, pairs in zip(sums_of_products(errors), sums_of_products(counts), strict=True)
        )
        across = float(np.clip(np.nan_to_num(across_configs / variance), 0, 1))
        within = float(np.clip(np.nan_to_num(within_config / variance), across, 1))
        return across, within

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
        """Return how far a neighbour's score may lie from a candidate's."""
        width = _NEAR_DEVIATIONS * np.sqrt(np.median(self._variance[nearest[:_NEAREST_FOR_DEVIATION]]))
        if not self.metric.in_points:
            return width
        # Noise shrinks towards a score of 0 or 1, so there the neighbours must be closer.
        distance_to_0_or_1 = min(self.median[candidate], 1 - self.median[candidate])
        return max(width, min(_NEAR_POINTS, distance_to_0_or_1 / 2))

    def _nearest(self, candidate: int, family: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a family's informative candidates, and their distances from a candidate's score, nearest first."""
        rows = np.flatnonzero(self._informative & (self.family == family))
        distances = np.abs(self.median[rows] - self.median[candidate])
        order = np.argsort(distances, kind="stable")
        return rows[order], distances[order]

    def _pool_members(self, candidate: int) -> np.ndarray:
        """Return the rows whose variances are pooled for a candidate. There may be none."""
        rows, distances = self._nearest(candidate, self.family[candidate])
        if self._diverged[candidate] or not len(rows):
            return np.array([candidate] if self._degrees[candidate] else [], int)
        width = self._width(candidate, rows)
        count = max(1, int((distances <= width).sum()))
        while count < len(rows) and distances[count] <= _MAX_WIDTHS * width:
            if self._effective_degrees(rows[:count], self._degrees[rows[:count]]) >= _FEW_DEGREES:
                break
            count += 1
        return rows[:count]

    def _pool(self, candidate: int) -> _Pool | None:
        if candidate not in self._pools:
            rows = self._pool_members(candidate)
            self._pools[candidate] = self._weighted_pool(candidate, rows) if len(rows) else None
        return self._pools[candidate]

    def _weighted_pool(self, candidate: int, rows: np.ndarray) -> _Pool:
        """Weigh some rows' variances by their degrees of freedom, and rescale each to the candidate's noise level."""
        weights = self._degrees[rows].astype(float)
        others = rows != candidate
        weights[others] *= min(1, _BORROWED_DEGREES / max(weights[others].sum(), 1))
        degrees_of_freedom = min(self._effective_degrees(rows, weights), weights.sum())
        weights *= self._trend[candidate] / self._trend[rows] / weights.sum()
        return _Pool(rows, weights, float(weights @ self._variance[rows]), degrees_of_freedom)

    def _seed_variance(self, candidate: int, family_pool: _Pool) -> Estimate:
        """Return one seed's error, around 0. Few seeds may miss a rare bad one, so other families can widen it."""
        alone = Estimate(0.0, family_pool.variance, family_pool.degrees_of_freedom)
        missing_degrees = _BORROWED_DEGREES - family_pool.degrees_of_freedom
        if missing_degrees <= 0 or self._diverged[candidate]:
            return alone
        pools = [family_pool]
        for family in range(self.family.max() + 1):
            if family == self.family[candidate]:
                continue
            rows, distances = self._nearest(candidate, family)
            is_near = len(rows) and distances[0] <= _MAX_WIDTHS * self._width(candidate, rows)
            if is_near and (pool := self._pool(rows[0])):
                pools.append(pool)
        if len(pools) == 1:
            return alone

        degrees = np.array([pool.degrees_of_freedom for pool in pools])
        weights = degrees.astype(float)
        weights[1:] *= min(1, missing_degrees / degrees[1:].sum())
        parts = weights / weights.sum() * [pool.variance for pool in pools]
        satterthwaite = parts.sum() ** 2 / (parts**2 / degrees).sum()
        together = Estimate(0.0, parts.sum(), min(satterthwaite, weights.sum()))
        # Other families never narrow an interval, since this one may be the noisier.
        return max(alone, together, key=lambda estimate: estimate.interval()[1])

    def _luck(self, leader: int, rivals: np.ndarray, seed_variance: float) -> tuple[float, float]:
        """Return how far the leader's validation score flatters it, and what allowing for that adds to its variance.

        This mixes two cases: the contenders are all equal and their mean is the best guess, or the leader's score is.
        """
        rivals = rivals[~self._diverged[rivals] | (rivals == leader)]
        variances = seed_variance * (1 / self.seeds[leader] + 1 / self.seeds[rivals])
        contenders = rivals[self.choice[leader] - self.choice[rivals] <= _CONTENDING * np.sqrt(variances)]
        count = len(contenders)
        if count < 2:
            return 0.0, 0.0
        # What the contenders' errors share cannot have favoured one of them.
        across, within = self.correlations
        pairs_within_configs = (np.bincount(self.config[contenders]) ** 2).sum() - count
        share_within_configs = pairs_within_configs / (count * (count - 1))
        unshared = seed_variance * max(1 - across - share_within_configs * (within - across), 1e-9)
        leader_variance = unshared / self.seeds[leader]
        pooled_variance = unshared / self.seeds[contenders].sum()
        lead = self.choice[leader] - np.average(self.choice[contenders], weights=self.seeds[contenders])
        # The chance that the best of so many equal contenders leads by this much.
        p_value = 1 - ndtr(lead / np.sqrt(leader_variance - pooled_variance)) ** count
        chance_equal = p_value / (p_value + _EVEN_ODDS)
        change_from_pooling = chance_equal * (pooled_variance - leader_variance)
        variance_between_cases = chance_equal * (1 - chance_equal) * lead**2
        return chance_equal * lead, change_from_pooling + variance_between_cases

    def estimate(self, leader: int, rivals: np.ndarray) -> Estimate:
        """Return a candidate's score, less the luck of having been chosen from some `rivals`, which include it."""
        pool = self._pool(leader)
        if pool is None:
            return Estimate(self.value[leader], np.nan, np.nan)
        seed = self._seed_variance(leader, pool)
        value = self.value[leader]
        variance = seed.variance / self.seeds[leader]
        choice_variance = pool.weights @ self._choice_variance[pool.members]
        if choice_variance > _NO_VARIANCE and pool.variance > _NO_VARIANCE:
            # Luck on validation data reaches the reported score as far as their errors go together.
            slope = pool.weights @ self._covariance[pool.members] / choice_variance
            slope = self.metric.sign * max(0, self.metric.sign * slope)
            luck, luck_variance = self._luck(leader, rivals, choice_variance * seed.variance / pool.variance)
            value -= slope * luck
            variance += slope**2 * luck_variance
        return Estimate(value, variance, seed.degrees_of_freedom)
