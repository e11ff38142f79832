import pytest

from deepwarp.runtime import backend


def test_an_error_comes_through_and_stops_the_rest(monkeypatch):
    monkeypatch.setattr(backend, "thread_count", lambda: 2)
    begun = []

    def inverse(number):
        begun.append(number)
        return 1 / (number - 3)

    with pytest.raises(ZeroDivisionError):
        list(backend.in_threads(inverse, range(1000)))
    assert max(begun) < 10


@pytest.mark.parametrize("limit", ["1", "0"])
def test_the_limit_of_openmp_is_heeded(monkeypatch, limit):
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert backend.thread_count() == 1
