"""What every event kind shares."""

from typing import Annotated

import msgspec

Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Seed = Annotated[int, msgspec.Meta(ge=0, extra={"width": "uint64"})]
Flops = Annotated[int, msgspec.Meta(ge=0, extra={"width": "decimal128"})]

DEFAULT_TASK = "main"


class Event(msgspec.Struct, frozen=True, tag_field="kind", forbid_unknown_fields=True):
    """A frozen fact. The ledger adds its run, attempt, sequence number and time.

    A kind of your own needs a tag of the form `namespace.name`, which is also the name of its view:

        class Upload(Event, frozen=True, tag="team.upload"):
            size_bytes: int
    """


def tag_of(kind: type[Event]) -> str:
    return str(kind.__struct_config__.tag)
