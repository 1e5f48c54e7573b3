from band_opencode.tasks import Backoff


class Failing:
    """Something that fails again and again, on a clock of its own."""

    def __init__(self):
        self.now = 0.0
        self.backoff = Backoff(lambda: self.now)

    def fail(self, after_s=0.0, at_least_s=None):
        self.now += after_s
        delay = self.backoff.next_delay(at_least_s)
        self.now += delay
        return delay


def test_delays_are_short_at_first_and_capped_later():
    failing, early = Failing(), []
    while failing.now < 60:
        early.append(failing.fail())
    late = [failing.fail() for _ in range(50)]
    assert early[0] <= 0.1 and 2.5 <= max(early) <= 5
    assert all(10 <= delay <= 20 for delay in late[2:])
    assert len(set(late)) > 40


def test_it_starts_over_only_after_a_try_that_lasted():
    failing = Failing()
    for _ in range(10):
        failing.fail()
    assert failing.fail(after_s=9) >= 2.5
    assert failing.fail(after_s=11) <= 0.1


def test_a_pause_that_was_asked_for_is_kept_and_is_no_lasting_try():
    failing = Failing()
    for _ in range(10):
        failing.fail()
    assert failing.fail(at_least_s=45) == 45
    assert failing.fail() >= 2.5


def test_timeouts_back_off_too():
    failing = Failing()
    for _ in range(20):
        failing.now += 20
        failing.now += (delay := failing.backoff.next_delay(was_working=False))
    assert delay >= 10
