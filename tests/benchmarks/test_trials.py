from benchmarks.trials import Row, live_trial, replay_trial


def test_simulated_trials_tell_good_rules_from_bad_even_when_failures_close_late():
    def kinds(without, with_it):
        return [live_trial(Row(without, with_it), 1_800, f"t{n}")[0] for n in range(40)]

    assert kinds(0.5, 0.2).count("helped") >= 38
    assert kinds(0.2, 0.5) == ["harmful"] * 40
    assert kinds(0.5, 0.5).count("helped") <= 4


def test_simulated_replays_promote_a_real_gain():
    assert sum(replay_trial(0.2, f"t{n}")[0] == "helped" for n in range(50)) >= 40
