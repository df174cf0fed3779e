"""Events of the modular learner."""

from ledger.events.event import Event

VIEWS: dict[type[Event], str] = {}
