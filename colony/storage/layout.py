"""Where the files of one colony are."""

from __future__ import annotations

import os
from pathlib import Path

from attrs import frozen

from colony.model.address import Address
from colony.model.template import CONFIG
from colony.storage.problems import Problem, Problems, unreadable


@frozen
class Layout:
    """Every path is absolute."""

    root: Path
    main: Path  # the folder of the node `/`
    env: Path
    templates: Path
    blobs: Path

    @classmethod
    def find(
        cls,
        root: Path,
        *,
        env: Path | None = None,
        templates: Path | None = None,
        blobs: Path | None = None,
    ) -> Layout:
        """Raises `Problems` unless exactly one folder in `root` holds a `config.json`."""
        root = root.resolve()
        templates = (templates or root / "templates").absolute()
        blobs = (blobs or root / "blobs").absolute()
        try:
            folders = sorted(
                folder
                for folder in root.iterdir()
                if not is_skipped(folder.name)
                and folder not in (templates, blobs)
                and os.path.exists(folder / CONFIG)
            )
        except OSError as error:
            raise Problems([unreadable(str(root), error)]) from None
        if len(folders) == 1:
            env = (env or root / ".env").absolute()
            return cls(root, folders[0], env, Path(os.path.normpath(templates)), blobs)
        if (root / CONFIG).exists():
            problem = f"this is a node, not a colony. Did you mean --root {root.parent}?"
        elif folders:
            names = ", ".join(f"{folder.name}/" for folder in folders)
            problem = f"only one top-level folder may hold a {CONFIG}, but these do: {names}"
        else:
            problem = f"no folder here holds a {CONFIG}. Pass --root DIR, or run `colony init DIR`."
        raise Problems([Problem(str(root), "", problem)])

    @property
    def database(self) -> Path:
        return self.root / "colony.db"

    @property
    def settings(self) -> Path:
        return self.root / "colony.json"

    @property
    def last_trip(self) -> Path:
        """Holds the time at which the watchdog last ended the daemon."""
        return self.root / ".watchdog"

    @property
    def staging(self) -> Path:
        return self.root / ".staging"

    @property
    def sources(self) -> Path:
        return self.root / "sources"

    @property
    def trash(self) -> Path:
        return self.root / ".trash"

    @property
    def local_templates(self) -> Path:
        """The one place where Colony writes templates. A library outside the root is only read."""
        inside = self.templates.is_relative_to(self.root)
        return (self.templates if inside else self.root / "templates") / "local"

    def directory(self, address: Address) -> Path:
        return self.main / address[1:]

    def config_name(self, address: Address) -> str:
        return "/".join([self.main.name, *address.segments, CONFIG])

    def shown(self, path: Path) -> str:
        """`path` as a message names it."""
        return str(path.relative_to(self.root) if path.is_relative_to(self.root) else path)


def is_skipped(name: str) -> bool:
    """Whether a folder of this name is passed over in the root and directly inside `/`."""
    return name in ("templates", "blobs") or name.startswith(".")
