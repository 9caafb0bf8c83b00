"""A search's model: the prior's trees, refined by the search's own measurements.

The prior's errors are taken for a Gaussian process. That learns from the second measurement on,
and tells how unsure it is. Products use `einsum`, since BLAS would leave threads spinning while
the next kernel is timed.
"""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from metasched.cost_model.features import Features, Numbers, Parts
from metasched.cost_model.forest import Forest
from metasched.cost_model.likeness import Expected, covariances

# Training takes the cube of their number, so a long search keeps its fastest and its latest.
_FASTEST_KEPT, _LATEST_KEPT = 64, 128
_MOST_BORROWED = 64
# Of a timing's logarithm. A slow schedule often has a cause that no value describes.
_NOISE, _NOISE_OF_SLOWNESS = 0.02, 0.2
# Of the covariances. On hardware that the prior does not know, its errors may be far larger.
_LARGER_SCALES = (4, 16)


class _Sample(NamedTuple):
    expected: Expected
    latency: float


class _Posterior(NamedTuple):
    """`whitening` inverts the Cholesky factor of the `known` ones' covariances, times `scale`."""

    log_likelihood: float
    scale: float
    known: list[Expected]
    whitening: Numbers
    weights: Numbers


class CostModel:
    """Before any measurement it expects the estimate, as the `prior` corrects it."""

    def __init__(self, prior: Forest) -> None:
        self._prior = prior
        self._expectations = WeakKeyDictionary[Features, Expected]()
        self._fastest: list[_Sample] = []
        self._latest: deque[_Sample] = deque(maxlen=_LATEST_KEPT)
        self._borrowed: list[list[_Sample]] = []
        self._posterior: _Posterior | None = None

    def add(self, features: Features, latency: float) -> None:
        sample = _Sample(self._expected([features])[0], latency)
        self._latest.append(sample)
        self._fastest = sorted([*self._fastest, sample], key=lambda x: x.latency)[:_FASTEST_KEPT]
        self._posterior = None

    def borrow(self, measured: Sequence[tuple[Features, float]]) -> None:
        """Measurements of one other workload on the same hardware. Earlier calls take the room."""
        if measured := measured[: _MOST_BORROWED - sum(map(len, self._borrowed))]:
            features, latencies = zip(*measured, strict=True)
            number = len(self._borrowed) + 1
            expected = [each._replace(workload=number) for each in self._expected(features)]
            self._borrowed.append(list(map(_Sample, expected, latencies)))
            self._posterior = None

    def predict(self, features: Sequence[Features]) -> list[float]:
        """Latencies, up to one factor that all share."""
        expected = self._expected(features)
        times = np.array([each.time for each in expected])
        if features and (posterior := self._trained()):
            links = posterior.scale * covariances(expected, posterior.known)
            times *= np.exp(np.einsum("ij,j", links, posterior.weights))
        return [float(time) for time in times]

    def choose(
        self, features: Sequence[Features], optimism: Sequence[float], pending: Sequence[Features]
    ) -> list[int]:
        """The positions of those to measure next, one for each number in `optimism`.

        Each is the fastest if all turn out that many standard deviations better than foreseen.
        What the `pending` trials and the earlier choices will tell counts as known, so the choices
        are no near twins.
        """
        if not features:
            return []
        doubts = self._doubts(self._expected([*features, *pending]))
        for place in range(len(features), len(doubts)):
            doubts = _as_if_measured(doubts, place)
        foreseen, chosen = np.log(self.predict(features)), []
        for deviations in optimism[: len(features)]:
            variances = np.maximum(doubts.diagonal()[: len(features)], 0)
            chosen.append(place := int(np.argmin(foreseen - deviations * np.sqrt(variances))))
            foreseen[place], doubts = math.inf, _as_if_measured(doubts, place)
        return chosen

    def _doubts(self, expected: list[Expected]) -> Numbers:
        """The covariances of their errors that the measurements leave."""
        doubts = covariances(expected, expected)
        if posterior := self._trained():
            links = posterior.scale * covariances(posterior.known, expected)
            whitened = np.einsum("ij,jk", posterior.whitening, links)
            doubts = posterior.scale * doubts - np.einsum("ki,kj", whitened, whitened)
        return doubts

    def _expected(self, features: Sequence[Features]) -> list[Expected]:
        if new := [each for each in features if each not in self._expectations]:
            parts = Parts(new)
            seconds = self._prior.seconds_of(parts)
            for place, (each, time) in enumerate(zip(new, parts.times(seconds), strict=True)):
                self._expectations[each] = Expected.of(each, time, seconds[parts.owners == place])
        return [self._expectations[each] for each in features]

    def _trained(self) -> _Posterior | None:
        own = list({id(each): each for each in (*self._fastest, *self._latest)}.values())
        if self._posterior is None and (own or self._borrowed):
            self._posterior = _posterior_of([each for each in (own, *self._borrowed) if each])
        return self._posterior


def _posterior_of(workloads: list[list[_Sample]]) -> _Posterior:
    known, errors, noises = [], [], []
    for samples in workloads:
        best = min(each.latency for each in samples)
        for expected, latency in samples:
            known.append(expected)
            errors.append(math.log(latency / expected.time))
            noises.append(_NOISE**2 + (_NOISE_OF_SLOWNESS * math.log(latency / best)) ** 2)
    usual = covariances(known, known)

    def at(scale: float) -> _Posterior:
        whitening = _whitening_of(scale * usual + np.diag(noises))
        whitened = np.einsum("ij,j", whitening, errors)
        log_likelihood = np.log(whitening.diagonal()).sum() - np.square(whitened).sum() / 2
        weights = np.einsum("ji,j", whitening, whitened)
        return _Posterior(log_likelihood, scale, known, whitening, weights)

    posterior = at(1)
    for scale in _LARGER_SCALES:
        if (wider := at(scale)).log_likelihood < posterior.log_likelihood:
            break
        posterior = wider
    return posterior


def _whitening_of(matrix: Numbers) -> Numbers:
    inverse = np.zeros_like(matrix)
    for n in range(len(matrix)):
        earlier = inverse[:n, :n]
        explained = np.einsum("ij,j", earlier, matrix[n, :n])
        inverse[n, :n], inverse[n, n] = -np.einsum("i,ij", explained, earlier), 1
        inverse[n] /= math.sqrt(matrix[n, n] - np.einsum("i,i", explained, explained))
    return inverse


def _as_if_measured(doubts: Numbers, place: int) -> Numbers:
    links = doubts[place]
    left: Numbers = doubts - np.multiply.outer(links, links) / (links[place] + _NOISE**2)
    return left
