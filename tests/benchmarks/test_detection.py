import json

import pytest
from click.testing import CliRunner

from benchmarks import detection
from mendloop.testing import Answer

pytestmark = pytest.mark.extended


def conversation(reply, reward, charges=0):
    messages = [{"role": "user", "content": "Pay for order 7."}]
    for number in range(charges):
        function = {"name": "charge_card", "arguments": '{"order": 7}'}
        messages += [
            {"role": "assistant", "tool_calls": [{"id": f"c{number}", "function": function}]},
            {"role": "tool", "tool_call_id": f"c{number}", "content": "charged"},
        ]
    messages.append({"role": "assistant", "content": reply})
    return {"traj": messages, "reward": reward, "info": "the answer key"}


@pytest.fixture
def measure(tmp_path):
    def measure(conversations, *options):
        (tmp_path / "runs.json").write_text(json.dumps(conversations))
        return CliRunner().invoke(detection.main, [str(tmp_path), *options])

    return measure


def figures(result):
    header, _, row = (
        [cell.strip() for cell in line.split("|")]
        for line in result.output.splitlines()
        if line.startswith("|")
    )
    return dict(zip(header, row, strict=True))


def test_each_run_is_measured_against_its_own_reward(measure, monkeypatch, tmp_path):
    monkeypatch.setenv("HARNESS_REDIS_URL", f"unix://{tmp_path}/the-fleet.sock")
    row = figures(
        measure(
            [
                conversation("Paid.", 1, charges=1),
                conversation("Paid.", 0, charges=2),
                conversation("Paid.", 1, charges=1),
                conversation("Paid.", 0, charges=1),
            ]
        )
    )
    assert row["Failed"] == "2 (50%)"
    assert row["AUROC of `risk`"].startswith("0.75")
    assert (row["Message count"], row["Errors plus repeats"]) == ("0.75", "0.75")
    assert (row["Precision"], row["Recall"]) == ("1.00", "0.50")


def test_a_judge_is_measured_and_never_sees_the_answer_key(measure, model, monkeypatch):
    def judge(prompt):
        verdict = {"reason": "Read it.", "score": 0.1 if "Sunny" in prompt.text else 0.9}
        return Answer.json({**dict.fromkeys(prompt.schema["properties"], verdict), **same_request})

    same_request = {"new_request": False}
    model.default = judge
    monkeypatch.setenv("HARNESS_JUDGE_BASE_URL", f"{model.url}/v1")
    runs = [conversation("Which card?", 1), conversation("Sunny today.", 0)]
    result = measure(runs, "--judge-model", "openai/scripted")
    assert figures(result)["AUROC of `risk`"].startswith("1.00")
    assert figures(result)["Recall"] == "1.00"
    assert "scored 2 of 2 turns" in result.output
    assert not any("answer key" in prompt.text for prompt in model.prompts)


def test_a_judge_that_scores_nothing_fails_the_run(measure, model, monkeypatch):
    model.default = "Looks fine to me."
    monkeypatch.setenv("HARNESS_JUDGE_BASE_URL", f"{model.url}/v1")
    result = measure([conversation("Paid.", 1)], "--judge-model", "openai/scripted")
    assert result.exit_code == 1
    assert "the judge scored nothing" in result.output


def test_a_run_with_no_reward_is_refused(measure):
    result = measure([conversation("Paid.", 1), conversation("Paid.", None)])
    assert result.exit_code == 1
    assert "record 2: has no reward" in result.output
