import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mendloop.domain import codec
from mendloop.domain.events import TurnEnded
from mendloop.store.clock import stamp


@given(st.text(min_size=1), st.dictionaries(st.text(), st.floats(0, 1)))
def test_an_event_survives_the_round_trip(session, scores):
    event = TurnEnded(**stamp(), session=session, scores=scores)
    assert codec.decode(codec.encode(event)) == event


def test_every_event_carries_its_envelope():
    body = json.loads(codec.encode(TurnEnded(**stamp(), session="s")))
    assert (body["type"], body["v"], body["session"]) == ("turn_ended", 1, "s")
    assert {"id", "time", "cause"} <= body.keys()


@given(st.binary())
def test_junk_is_undecodable(body):
    with pytest.raises(codec.UndecodableError):
        codec.decode(body)


def test_a_newer_event_is_refused_as_newer_and_not_as_junk():
    with pytest.raises(codec.NewerFormatError, match="upgrade"):
        codec.decode(b'{"type": "unheard_of", "v": 2}')
