"""The named quantities of `[model]`, each a formula in those before it."""

from collections.abc import Iterable, Mapping

from lindley.formulas.formula import Formula, Scope

MAX_QUANTITIES = 2_000


class Needed:
    """The quantities that some formulas need. `names` are all that they use, directly or not."""

    def __init__(self, quantities: Mapping[str, Formula], wanted: Iterable[str]) -> None:
        self.names = set(wanted)
        self.steps: list[tuple[str, Formula, set[str]]] = []  # each with the names it uses last
        for name, formula in reversed(list(quantities.items())):
            if name in self.names:
                self.steps.append((name, formula, formula.names - self.names))
                self.names |= formula.names
        self.steps.reverse()

    def scope(self, values: Mapping[str, object]) -> Scope:
        """The values, with the wanted quantities. The others are let go once they have served."""
        scope = Scope(values)
        for name, formula, spent in self.steps:
            scope[name] = formula.evaluate(scope)
            for other in spent:
                del scope[other]
        return scope
