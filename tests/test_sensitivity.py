"""The efficiency that a design keeps under other assumptions, against closed forms."""

import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lindley as ly


def decay(theta, **more):
    factors = {"x": ly.Range(0, 40)}
    return ly.Study(factors, {"theta": theta}, "normal(exp(-theta * x), 0.1)", **more)


def kept(theta, x):
    """One run has information x^2 exp(-2 theta x), which is greatest at x = 1 / theta."""
    return (theta * x * math.exp(1 - theta * x)) ** 2


@settings(max_examples=5)
@given(theta=st.floats(0.2, 2), product=st.floats(0.5, 2), shift=st.floats(0.5, 3))
def test_a_moved_guess(theta, product, shift):
    x = product / theta
    design = ly.evaluate(decay(ly.Guess(theta)), [x], criterion="D")
    found = ly.sensitivity(design, shift=shift)
    truth = [kept(theta * 1.25**step, x) for step in (0, shift, -shift)]
    assert list(found.efficiencies.values()) == pytest.approx(truth, abs=2e-3)
    assert "does not depend on the scale of the noise" in found.notes[0]


@pytest.mark.parametrize("weighted", [False, True])
def test_a_moved_prior(weighted):
    """The mean log information of one run depends on the prior through its mean alone."""
    study = decay("normal(1, 0.1)", criterion="D")
    design = ly.design(study, approximate=True) if weighted else ly.design(study, 1)
    found = ly.sensitivity(design, wider=2, shift=2)
    truth = [1, 1, kept(1.2, 1), kept(0.8, 1)]
    assert list(found.efficiencies.values()) == pytest.approx(truth, abs=3e-3)


def test_width_and_noise_in_a_linear_study():
    study = ly.Study({"x": ly.Range(0, 1)}, {"b": "normal(0, 2)"}, "normal(b * x, 1)")
    found = ly.sensitivity(ly.evaluate(study, [0.5, 0.5]), wider=3, noise=4)
    ratios = np.array([2, 6, 2, 2, 0.5]) ** 2  # the prior's variance over that of the noise
    own, best = np.log1p(0.5 * ratios) / 2, np.log1p(2 * ratios) / 2
    assert found.table["value"].to_numpy() == pytest.approx(own)
    assert found.table["efficiency"].to_numpy() == pytest.approx(np.exp(own - best), abs=1e-4)
    assert len(json.loads(json.dumps(found.to_dict(), allow_nan=False))["scenarios"]) == 5


def test_rival_models_under_more_noise():
    def rivals(sd):
        each = {
            name: ly.Rival({"b": f"normal({mean}, 0.2)"}, f"normal(b * x, {sd})")
            for name, mean in (("flat", 0), ("steep", 1))
        }
        return ly.Study({"x": ly.Levels([0.5, 1])}, rivals=each)

    noisy = ly.sensitivity(ly.evaluate(rivals(0.5), [0.5])).scenarios[-1]
    for x, value in ((0.5, noisy.value), (1, noisy.best)):
        assert value == pytest.approx(ly.evaluate(rivals(1), [x]).value, abs=5e-3)


def test_only_the_named_priors_move():
    parameters = {"theta": "guess(1)", "a": "guess(2)"}
    study = ly.Study({"x": ly.Range(0, 5)}, parameters, "normal(a * exp(-theta * x), 1)")
    design = ly.evaluate(study, [0, 1], criterion="D")
    assert min(ly.sensitivity(design, parameters="a").efficiencies.values()) > 0.999
    assert min(ly.sensitivity(design, parameters="theta").efficiencies.values()) < 0.98


def test_a_change_that_breaks_the_model_is_named():
    study = ly.Study({"x": ly.Range(1, 2)}, {"a": "normal(10, 1)"}, "poisson(a * x)")
    found = ly.sensitivity(ly.evaluate(study, [2], criterion="D"), wider=20)
    assert len(found.scenarios) == 3
    assert "20 times as wide: there is no figure" in found.notes[0]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"wider": 0}, "above 0"),
        ({"noise": math.nan}, "above 0"),
        ({"parameters": "thet"}, "theta"),
    ],
)
def test_bad_input(arguments, said):
    with pytest.raises(ly.InputError, match=said):
        ly.sensitivity(ly.evaluate(decay("guess(1)"), [1], criterion="D"), **arguments)
