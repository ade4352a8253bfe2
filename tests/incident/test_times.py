from datetime import UTC, datetime, timedelta, timezone

import pytest

from mendloop.cli import times


@pytest.mark.parametrize("hours", [0.1, 9, 23.9])
def test_a_time_of_day_is_the_latest_one(hours):
    then = (datetime.now(UTC) - timedelta(hours=hours)).replace(microsecond=0)
    elsewhere = then.astimezone(timezone(timedelta(hours=9)))
    assert times.past(f"{then.hour}:{then:%M:%S}") == times.past(f"{then:%H:%M:%S}Z") == then
    assert times.past(elsewhere.timetz().isoformat()) == then


def test_a_duration_can_be_typed_as_the_reports_print_it():
    assert times.duration("15 min") == times.duration("15m") == timedelta(minutes=15)
