"""The board's eight arms. The first five are one network, and differ only in what it is trained on."""

from learners.transport.arms.answer_only import AnswerOnly
from learners.transport.arms.arm import Arm
from learners.transport.arms.commutative import Commutative
from learners.transport.arms.forked import Forked
from learners.transport.arms.oracle import Oracle
from learners.transport.arms.recomputed import Recomputed
from learners.transport.arms.reset_sham import ResetSham
from learners.transport.arms.shuffled_sham import ShuffledSham
from learners.transport.arms.source_visible import SourceVisible

ARMS: dict[str, type[Arm]] = {
    "forked": Forked,
    "answer_only": AnswerOnly,
    "recomputed": Recomputed,
    "reset_sham": ResetSham,
    "shuffled_sham": ShuffledSham,
    "commutative": Commutative,
    "oracle": Oracle,
    "source_visible": SourceVisible,
}
