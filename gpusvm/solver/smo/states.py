"""The states of a problem within a solve. The ladder turns the last of them into an ending."""


class State:
    """Plain numbers: NumPy takes five times as long to compare an array with the member of an enum."""

    RUNNING = 0
    OPTIMAL = 1  # the float64 gradient is within the tolerance
    STALLED = 2  # this precision gains no more
    SLOW = 3  # SMO has taken as long as a rescue would
    NO_MARGIN = 4  # a `by_margin` problem whose optimum cannot be told from w = 0
    OUT_OF_STEPS = 5
    UNBOUNDED = 6
    NON_FINITE = 7
