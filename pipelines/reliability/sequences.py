"""Random sequences of every command on a store, with kills and damage, checked against a pandas frame."""

import argparse
import logging

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from pipelines.measure import print_table
from tests.store.machine import Commands


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m pipelines.reliability.sequences", description=__doc__)
    parser.add_argument("--sequences", type=int, default=200)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shrink", action="store_true", help="look for a shorter sequence that fails too")
    options = parser.parse_args()
    logging.getLogger("bitstore").setLevel(logging.ERROR)
    run_state_machine_as_test(
        seed(options.seed)(Commands),
        settings=settings(
            max_examples=options.sequences,
            stateful_step_count=options.steps,
            phases=[Phase.generate, *[Phase.shrink] * options.shrink],
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
    print_table(("step", "times"), sorted(Commands.tally.items()))


if __name__ == "__main__":
    main()
