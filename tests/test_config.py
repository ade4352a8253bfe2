import pytest

from mendloop import Harness, HarnessConfig, StoreError


def test_every_setting_comes_from_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("HARNESS_ROOT", "elsewhere")
    monkeypatch.setenv("HARNESS_GATE_WINDOW", "7")
    monkeypatch.setenv("HARNESS_READ_ONLY_TOOLS", "get_*, weather")
    monkeypatch.setenv("HARNESS_LABELS", "version=1.2,model=m")
    monkeypatch.setenv("HARNESS_REDIS_URL", "")
    config = HarnessConfig()
    assert config.harness_root == tmp_path.resolve() / "elsewhere"
    assert (config.gate_window, config.read_only_tools) == (7, ("get_*", "weather"))
    assert (config.labels, config.redis_url) == ({"version": "1.2", "model": "m"}, None)
    assert HarnessConfig(gate_window=3, harness_root="/x").gate_window == 3


@pytest.mark.parametrize(
    "bad",
    [
        {"gate_window": 0},
        {"namespace": "a{b}"},
        {"repair": "auto"},
        {"barrier_timeout_s": float("nan")},
        {"redis_url": "localhost:6379"},
        {"gate_windw": 5},
    ],
)
def test_a_bad_setting_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        HarnessConfig(**bad)


def test_an_unknown_url_option_fails_at_construction():
    with pytest.raises(StoreError, match="redis_url"):
        Harness.create(HarnessConfig(redis_url="redis://127.0.0.1:1?nonsense=1"))


def test_a_password_is_in_no_repr_or_error():
    assert "hunter2" not in repr(HarnessConfig(redis_url="redis://:hunter2@127.0.0.1"))
    with pytest.raises(ValueError, match="redis_url") as raised:
        HarnessConfig(redis_url="http://:hunter2@127.0.0.1")
    assert "hunter2" not in str(raised.value)
