import pytest
import torch

from bpexp.training import crowding
from bpexp.training.devices import training_mode


@pytest.mark.parametrize(
    ("cpu_seconds", "preemptions", "threads"),
    [(3.9, 500, 4), (1.5, 3, 4), (3.2, 500, 3), (0.6, 500, 1)],
    ids=["all cores granted", "threads merely asleep", "one core shared", "less than a core"],
)
def test_threads_are_given_up_only_when_cores_are_taken_away(monkeypatch, cpu_seconds, preemptions, threads):
    readings = iter([crowding._Reading(4, -1, 0, 0), crowding._Reading(4, 0, cpu_seconds, preemptions)])
    monkeypatch.setattr(crowding, "_read", readings.__next__)
    before = torch.get_num_threads()
    with training_mode(4):
        crowding.Courtesy().check()
        assert torch.get_num_threads() == threads
    assert torch.get_num_threads() == before
