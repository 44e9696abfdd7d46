"""Branch and bound (Ko, Lee and Queyranne 1995): a proof, or the gap that remains.

With the sites F fixed in, log det C[S, S] = log det C[F, F] + the log det of the others given F.
So each node is a smaller problem of the same kind, on a Schur complement.
"""

import heapq
from itertools import count
from typing import NamedTuple

import numpy as np

from lindley.control import Control
from lindley.sites.bounds import TOLERANCE, Iterate, mirror_ascent, responsibilities
from lindley.sites.covariance import NO_SITES, Covariance
from lindley.sites.relaxations import FACTORISATION, LINX, RELAXATIONS, Plane, Relaxation, hadamard

_ITERATIONS = 8  # a node starts from its parent's responsibilities, so a few are enough
_ROOT_ITERATIONS = 100
# Effort is iterations times the squared number of free sites, so that a seed fixes the answer.
BRIEF_EFFORT = 1.2e7
BRIEF_SITES = 150  # with more, a brief search gets little further than the root
_STEP_COST = 500  # the interpreter's part of one iteration
_MAX_GAP_RATIO = (
    1.5  # a relaxation is dropped from a branch once its gap is this many times the least
)
_MAX_OPEN = 10_000_000  # nodes times sites; past this the search goes depth first, to spare memory
_REFERENCE = (
    "Ko, Lee and Queyranne (1995). An exact algorithm for maximum entropy sampling. "
    "Operations Research 43."
)
REFERENCES = (*LINX.references, *FACTORISATION.references, _REFERENCE)


class Node(NamedTuple):
    """The subsets that hold all of `inside`, and take their other sites from `free`."""

    bound: float
    inside: np.ndarray
    free: np.ndarray
    starts: dict[Relaxation, Iterate]  # over `free`, for each relaxation still in use


class BranchAndBound:
    def __init__(self, covariance: Covariance, best: np.ndarray, control: Control) -> None:
        self.covariance, self.control = covariance.stored(), control
        self.best, self.value = best, covariance.log_det(best)
        self.discarded = -np.inf  # the highest bound of all that was cut off
        self.nodes = self.spent = 0

    def search(self, bound: float, effort: float = np.inf) -> float:
        """Improve `best` and the given upper bound, until they meet or time or effort runs out."""
        n, order, first_gap = len(self.covariance), count(), bound - self.value
        root = Node(bound, NO_SITES, np.arange(n), dict.fromkeys(RELAXATIONS, Iterate(np.zeros(n))))
        heap = [(-bound, next(order), root)]
        stack: list[Node] = []
        while (heap or stack) and self.spent < effort and not self.control.expired:
            node = stack.pop() if stack else heapq.heappop(heap)[2]
            if self._prunes(node.bound):
                continue
            if not stack and self.nodes % 16 == 0:
                gap = node.bound - self.value
                self.control.report(f"Proving: gap {gap:.4f}", 1 - gap / first_gap)
            for child in self._branch(node):
                if len(heap) * n < _MAX_OPEN and not stack:
                    heapq.heappush(heap, (-child.bound, next(order), child))
                else:
                    stack.append(child)
        waiting = [node.bound for node in stack] + [entry[2].bound for entry in heap[:1]]
        return max(self.value, self.discarded, *waiting)

    def _prunes(self, bound: float) -> bool:
        if pruned := bound <= self.value + TOLERANCE:
            self.discarded = max(self.discarded, bound)
        return pruned

    def _consider(self, *parts: np.ndarray) -> None:
        sites = np.concatenate(parts)
        if (value := self.covariance.log_det(sites)) > self.value:
            self.best, self.value = sites, value

    def _branch(self, node: Node) -> list[Node]:
        self.nodes += 1
        size, base = len(self.best) - len(node.inside), self.covariance.log_det(node.inside)
        if base == -np.inf or size < 0:
            return []
        rest = self.covariance.given(node.inside, node.free)
        (useful,) = np.nonzero(rest.variances > rest.negligible)
        free, variances = node.free[useful], rest.variances[useful]
        if size <= 1 or size >= len(free):
            if size <= len(free):
                self._consider(node.inside, free[np.argsort(-variances)[:size]])
            return []
        matrix, planes = rest.block(useful, useful), [hadamard(variances)]
        bound, solved = min(node.bound, base + planes[0].bound(size)), {}
        iterations = _ITERATIONS if self.nodes > 1 else _ROOT_ITERATIONS
        target = self.value - base + TOLERANCE
        for relaxation, start in node.starts.items():
            if bound <= self.value + TOLERANCE:
                break
            self.spent += iterations * (len(free) ** 2 + _STEP_COST)
            oracle, start = relaxation.oracle(matrix, size), start.on(useful)
            if oracle and (
                found := mirror_ascent(oracle, size, start, iterations, target, self.control)
            ):
                solved[relaxation], bound = found, min(bound, base + found.bound)
                planes.append(found.plane)
        if self._prunes(bound):
            return []

        # The children keep the tightest relaxations. The tightest, rounded, may be a better subset.
        gaps = {relaxation: base + found.bound - self.value for relaxation, found in solved.items()}
        ranked = sorted(solved, key=lambda relaxation: solved[relaxation].bound)
        starts = {r: solved[r].end for r in ranked if gaps[r] <= _MAX_GAP_RATIO * gaps[ranked[0]]}
        x = responsibilities(solved[ranked[0]].end.logits if ranked else np.log(variances), size)
        self._consider(node.inside, free[np.argsort(-x)[:size]])

        # Variable fixing: a site is settled if the other choice cannot beat the best subset.
        if_in, if_out = base + np.min([_forced(plane, size) for plane in planes], 0)
        fixed_in, fixed_out = if_out <= self.value + TOLERANCE, if_in <= self.value + TOLERANCE
        self._prunes(np.concatenate([if_out[fixed_in], if_in[fixed_out], [-np.inf]]).max())
        if (fixed_in & fixed_out).any():
            return []
        inside, undecided = np.concatenate([node.inside, free[fixed_in]]), ~(fixed_in | fixed_out)
        children = [(bound, inside)]
        if undecided.any():
            # A doubtful site that leans in: leaving it out costs much, and taking it settles much.
            j = np.argmax(np.where(undecided, x * x * (1 - x), -1))
            undecided[j] = False
            children = [(if_out[j], inside), (if_in[j], np.append(inside, free[j]))]
        starts = {relaxation: start.on(undecided) for relaxation, start in starts.items()}
        return [Node(min(bound, own), sites, free[undecided], starts) for own, sites in children]


def _forced(plane: Plane, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The plane's bound if each site in turn is forced in, and if it is forced out."""
    first_out, last_in = np.sort(plane.scores)[[-size - 1, -size]]
    bound = plane.bound(size)
    return bound - (last_in - plane.scores).clip(0), bound - (plane.scores - first_out).clip(0)
