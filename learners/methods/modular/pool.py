"""Birth and admission: the `age` cut, and the pool of hidden units with its `cap` cut."""

import numpy as np
import torch
from numpy.typing import NDArray

from trainledger.learners.engine.lanes import Lanes
from trainledger.learners.engine.network import FLOAT_BYTES
from trainledger.learners.engine.state import State
from trainledger.learners.methods.modular.design import HISTORY, STRUCTURE, Design
from trainledger.ledger.events.modular import Admission, Birth
from trainledger.ledger.events.state import Capacity
from trainledger.ledger.leaves.studies.columns import Index


def create(design: Design, state: State, module: int, position: int, lanes: Lanes) -> None:
    """Birth starts a module's age and pays for its image, which was drawn before the order was."""
    size = FLOAT_BYTES * design.network.parameters
    state[HISTORY]["birth_position"][:, module] = position
    lanes.spend(read_bytes=size, written_bytes=size)
    lanes.emit(Birth, module=design.names[module], step=lanes.step, size_bytes=size)


def admit(design: Design, state: State, module: int, position: int, lanes: Lanes) -> None:
    """A newcomer takes all that it can use, less a reserve for each module to come; under `cap`, a quota."""
    options, admitted, history = design.options, state[STRUCTURE]["admitted"], state[HISTORY]
    admitted[:, module] = True
    held = design.stacked(state, "units", design.everyone).mul_(admitted)
    taken = held.sum(1) - held[:, module]
    if "cap" in design.cuts:
        units, offset = torch.full_like(taken, options.quota), torch.full_like(taken, module * options.quota)
    else:
        free = design.pool_units - taken - options.reserve * (~admitted).sum(1)
        units, offset = free.clamp_(0, options.width), taken
    state[design.parts[module]]["units"] = units
    history["pool_offset"][:, module] = offset
    lanes.emit(
        Admission,
        module=design.names[module],
        position=position,
        step=lanes.step,
        birth_step=0 if "age" in design.cuts else lanes.step,
        units=units,
        pool_offset=offset,
        pool_units=design.pool_units,
        pool_parameters=design.pool_parameters,
    )
    declare(design, state, module, None, lanes)


def parameters_held(design: Design, state: State, module: int) -> Index:
    return np.array([design.parameters(units) for units in state[design.parts[module]]["units"].tolist()])


def declare(design: Design, state: State, module: int, where: NDArray[np.bool_] | None, lanes: Lanes) -> None:
    """Record what a module now holds, in the lanes where that changed. A retired one has nothing active."""
    held = parameters_held(design, state, module)
    lanes.emit(
        Capacity,
        where,
        module=design.names[module],
        allocated_parameters=held,
        active_parameters=held * ~state[STRUCTURE]["retired"][:, module].numpy(force=True),
        quota_parameters=design.parameters(design.options.quota) if "cap" in design.cuts else None,
    )
