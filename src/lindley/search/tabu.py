"""Tabu search (Glover 1989): make the best swap, even downhill, but never undo a recent one."""

from typing import Protocol

import numpy as np

from lindley.control import Control

_IMPROVEMENT = 1e-9  # smaller rises of a log determinant are rounding


class Exchangeable(Protocol):
    """s slots, each holding one of n candidates."""

    value: float
    chosen: np.ndarray  # (s,) integers

    def gains(self) -> np.ndarray:
        """A new (s, n) array: the change in value if slot i took candidate j; -inf if it can't."""

    def swap(self, i: int, j: int) -> None:
        """Put candidate j in slot i, and update `value` and `chosen`."""


def tabu_exchange(
    state: Exchangeable,
    rng: np.random.Generator,
    control: Control,
    patience: int = 200,
    max_swaps: int | None = None,
    shared: bool = True,
) -> tuple[np.ndarray, float]:
    """The best `chosen` and `value` seen, once `patience` swaps in a row have not beaten them.

    Unless candidates are `shared`, each slot has its own, and a swap bans only its slot.
    The state is left where the walk ended, which is seldom the best place.
    """
    best, best_value, last_rise = state.chosen.copy(), state.value, 0
    slots = np.arange(len(best))
    most = 4 * patience + len(best) if max_swaps is None else max_swaps
    banned_until = kept_until = np.zeros(0, int)
    for step in range(most if len(best) else 0):
        if step - last_rise > patience or control.expired:
            break
        gains = state.gains()
        s, n = gains.shape
        if not step:
            banned_until, kept_until = np.zeros(n, int), np.zeros(s, int)
        gains[slots, state.chosen] = -np.inf
        i, j = divmod(int(gains.argmax()), n)
        if not gains[i, j] > -np.inf:
            break
        if state.value + gains[i, j] <= best_value + _IMPROVEMENT:  # only a record may break a ban
            gains[kept_until > step] = -np.inf
            gains[:, banned_until > step] = -np.inf
            i, j = divmod(int(gains.argmax()), n)
            if not gains[i, j] > -np.inf:
                continue  # wait for a ban to lapse
        # Bans of random length break the cycles that a fixed length falls into.
        banned_until[state.chosen[i]] = shared * (step + 2 + rng.integers(1 + min(n // 4, 20)))
        kept_until[i] = step + 1 + rng.integers(1 + min(s // 2, 10))
        state.swap(i, j)
        if state.value > best_value + _IMPROVEMENT:
            best, best_value, last_rise = state.chosen.copy(), state.value, step
    return best, best_value
