"""A floor under the prompt's quality, through the save tool and the middleware.

These scenarios are among those that recall is fitted on, so this guards against a change for the
worse and measures nothing. docs/benchmarks.md has the figures for unseen ones.
"""

from benchmarks.quality_prompt import judge, summarise, through_middleware
from corpus.scenario import SCENARIOS, Scenario


def test_the_prompt_is_right_on_most_turns_with_little_noise():
    scenarios = [Scenario(SCENARIOS / f"{name}.json") for name in ("student", "web_developer")]
    summary = summarise(judge(scenarios, through_middleware, tell=True))
    assert summary.right >= 0.85
    assert summary.noise <= 2
    assert summary.instructions == 1


def test_the_scoring():
    scenario = Scenario(SCENARIOS / "student.json")
    # The allowance went from m005 to m033 to m072. m013 has nothing to do with it.
    message = {"kind": "changed", "must": ["m072"], "must_not": ["m005"], "acceptable": []}
    assert scenario.judge(message, {"m072": False, "m005": False}).is_right
    assert scenario.judge(message, {"m072": True}).missing == ["m072"]
    assert scenario.judge(message, {"m005": False, "m033": False}).misleading == ["m005"]
    assert scenario.judge(message, {"m005": True}).misleading == []
    assert scenario.judge(message, {"m072": False, "m013": False, "m001": False}).noise == 1
