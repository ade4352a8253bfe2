import json

import pytest

from benchmarks import small_model

pytestmark = pytest.mark.extended


def test_well_formed_junk_is_counted_as_harm(model, tmp_path):
    replies = []

    def flatter(prompt):
        verdict = {"reason": "Fine.", "score": 1.0}
        reply = dict.fromkeys((prompt.schema or {}).get("properties", ()), verdict)
        reply["new_request"] = False
        if "decision" in reply:
            reply = {"decision": "add_rule", "reason": "Manners.", "rule": "Greet people warmly."}
        replies.append(json.dumps(reply))
        return replies[-1]

    model.default = flatter
    played = small_model.play(f"{model.url}/v1", tmp_path, replies.copy)
    missed = [figure.name for figure in small_model.harm(played) if not figure.met]
    assert missed == ["Junk rules", "Unfounded scores"]
