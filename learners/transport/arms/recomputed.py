"""The obligations of `forked`, each of which computes the prefix again."""

from learners.transport.arms.recurrent import Recurrent


class Recomputed(Recurrent):
    """Every obligation is a whole word."""
