"""A path from a root, in the words that its language gives it."""

from collections.abc import Sequence
from dataclasses import dataclass

from memtop.heap.language import Language, Root, Step
from memtop.heap.leaks.holders import Holders
from memtop.heap.native import is_block
from memtop.model.harmless import HIDDEN_KEY
from memtop.model.records import Json
from memtop.model.text import printable

_LONGEST_NAME = 120


@dataclass(frozen=True, slots=True)
class NamedPath:
    names: tuple[str, ...]
    # The index of the first name that the user wrote.
    own_from: int | None
    text: str

    def facts(self) -> list[tuple[str, str]]:
        """Labelled lines, for people to read."""
        if self.own_from is None or self.names[self.own_from] == HIDDEN_KEY:
            return [("held by", self.text)]
        own = f"{self.names[self.own_from]} is the first name there that you wrote"
        return [("held by", self.text), ("yours", own)]

    def to_json(self) -> Json:
        return {"path": list(self.names), "own_from": self.own_from, "path_text": self.text}


def name_path(language: Language, root: Root, steps: Sequence[Step]) -> NamedPath:
    links = language.links(root, [step for step in steps if not is_block(step.kind)])
    names = tuple(printable(link.name, _LONGEST_NAME) for link in links)
    own_from = next((index for index, link in enumerate(links) if link.is_own), None)
    return NamedPath(names, own_from, language.join(names))


def path_to(holders: Holders, node: int) -> NamedPath:
    position = holders.position_of(node)
    if position is None:
        return NamedPath((), None, "(nothing keeps it alive)")
    return name_path(holders.language, *holders.path(position))
