import random

import numpy as np

from trainledger.ledger.leaves.states.generators import Generators, same_state


def test_a_snapshot_of_numpy_is_its_state_whatever_was_done_to_it_since_the_last():
    before, choose, generators = np.random.get_state(), random.Random(0).choice, Generators({})
    seen = [before]
    actions = (
        lambda: None,
        np.random.rand,
        np.random.randn,  # Every other one takes a spare draw, and leaves the twister as it was.
        np.random.randn,
        lambda: np.random.seed(0),
        lambda: np.random.set_state(choose(seen[-2:])),
    )
    try:
        for _ in range(200):
            choose(actions)()
            seen.append(np.random.get_state())
            assert same_state(generators.capture()["numpy"], seen[-1])
    finally:
        np.random.set_state(before)


def test_a_snapshot_of_pythons_generator_is_its_state_whatever_was_done_to_it_since_the_last():
    before, choose, generators = random.getstate(), random.Random(0).choice, Generators({})
    seen = [before]
    actions = (
        lambda: None,
        random.random,
        random.gauss,
        random.gauss,
        lambda: random.seed(0),
        lambda: random.setstate(choose(seen[-2:])),
    )
    try:
        for _ in range(200):
            choose(actions)()
            seen.append(random.getstate())
            assert generators.capture()["python"] == seen[-1]
    finally:
        random.setstate(before)
