"""The round: select, descend, update, shrink. Then the certificate."""

import numpy as np

from .certificate import Certificate
from .gradient import Gradient
from .limits import StepLimits
from .log import WaveLog
from .states import State
from .working_sets import WorkingSets


def run_rounds(
    working_sets: WorkingSets, gradient: Gradient, certificate: Certificate, limits: StepLimits, log: WaveLog
) -> None:
    """Take the problems of one wave from RUNNING to another state. Each stage serves all of them at once."""
    states = log.states
    while len(running := np.flatnonzero(states == State.RUNNING)):
        live = running
        while len(live):
            steps_left = limits.steps_left(live)
            jobs = working_sets.select(live, certificate.tolerances[live], steps_left)
            status = working_sets.descend(jobs, steps_left)

            # A problem that did not move is optimal on its active variables, and waits for the others.
            moved = live[status["sources"] > 0]
            gradient.update(moved)
            working_sets.merge(live, status)

            log.add_round(live, status)
            certificate.follow_margin(live, status)
            states[moved] = limits.check(moved, gradient.status.take(moved))

            live = moved[states[moved] == State.RUNNING]
            gradient.shrink(live)

        states[running] = certificate.certify(running, states[running], limits.steps_left(running))
