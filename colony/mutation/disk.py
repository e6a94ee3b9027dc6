"""The tree as it will be once the steps planned so far are done."""

from collections.abc import Callable

from colony.model.address import Address
from colony.mutation.facts import Folder
from colony.mutation.names import lineage


class Disk:
    def __init__(self, today: Callable[[Address], Folder | None]) -> None:
        self.templates: set[str] = set()  # the ids of those that are about to be written
        self._today = today
        self._written: dict[Address, Folder] = {}
        # Where the contents of a renamed folder lie today. None: it was renamed away.
        self._origins: dict[Address, Address | None] = {}

    def at(self, address: Address) -> Folder | None:
        if address in self._written:
            return self._written[address]
        origin = self.origin(address)
        return None if origin is None else self._today(origin)

    def obstacle(self, address: Address) -> Address | None:
        """A file that stands where a parent folder of `address` would have to be."""
        for parent in address.ancestors():
            if folder := self.at(parent):
                return None if folder.is_directory else parent
        return None

    def write(self, address: Address, folder: Folder) -> None:
        for parent in address.ancestors():
            if self.at(parent):
                break
            self._written[parent] = Folder()
        self._written[address] = folder

    def rename(self, source: Address, target: Address) -> None:
        self._origins[target] = self.origin(source)
        for below in [address for address in self._origins if source.contains(address)]:
            self._origins[below.rebase(source, target)] = self._origins.pop(below)
        for below in [address for address in self._written if source.contains(address)]:
            self._written[below.rebase(source, target)] = self._written.pop(below)
        self._origins[source] = None

    def origin(self, address: Address) -> Address | None:
        """Where that lies today which will be at `address`."""
        for top in lineage(address) if self._origins else ():
            if top in self._origins:
                origin = self._origins[top]
                return None if origin is None else address.rebase(top, origin)
        return address
