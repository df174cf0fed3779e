"""All that one act of replay works with: a ledger's catalogue, the reviewer's supplies, and workers."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from learners.workers import Workers
from ledger.store.reader import Folder, Ledger
from replay.catalogue import Catalogue
from replay.states import States
from replay.supplies import Supplies


class Workbench(ExitStack):
    """`data` are files that the ledger lacks, checked by digest. `learners` are the `package.module:Class`
    names that may be imported. `launcher` is a command, such as an emulator, to start the workers under.
    """

    def __init__(
        self,
        ledger: Folder,
        data: Sequence[Folder] = (),
        learners: Sequence[str] = (),
        workers: int | None = None,
        launcher: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.catalogue = Catalogue(Ledger(ledger))
        self.supplies = Supplies(self.catalogue, [Path(path) for path in data], learners)
        self.states = States(self.supplies, self.pool)
        self._workers, self._launcher = workers, launcher
        self._pools: dict[str, Workers] = {}

    def pool(self, profile: str) -> Workers:
        if profile not in self._pools:
            self._pools[profile] = self.enter_context(Workers(self._workers, profile, self._launcher))
        return self._pools[profile]
