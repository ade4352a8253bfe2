import click
import pytest

from benchmarks import gate
from benchmarks.figures import conclude

pytestmark = pytest.mark.extended


def test_tied_scores_rarely_alarm():
    tied = [scenario for scenario in gate.scenarios() if scenario.name.startswith("Tied")]
    (figure,) = gate.simulate(tied, sessions=300, seed=1)
    assert figure.met, figure


def test_a_missed_target_fails_the_run():
    falls = gate.Scenario("Falls", lambda dice: [0.9] * 10 + [0.1] * 10, at_most=0.05)
    with pytest.raises(click.ClickException, match="missed: Falls"):
        conclude(gate.simulate([falls], sessions=2, seed=1))
