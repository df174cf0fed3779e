"""The contract checks of the transport board."""

from trainledger.queries.leaves.checks.contract import Check

CHECKS = [
    Check("matched_arms", "from matched_arms_findings", only_with="arm_size"),
    Check("board", "from board_findings", only_with="arm_size"),
    Check("confirmation", "from confirmation_findings", only_with="arm_size"),
]
