"""The names that people and programs give to the columns with a special role."""

from __future__ import annotations

from nodewise.features.kinds import name_words

LABEL_NAMES = {"label", "class", "target", "y"}
SOURCE_WORDS = {"source", "src", "from", "start", "sender", "payer", "origin", "citing", "follower", "parent"}
TARGET_WORDS = {"target", "dst", "dest", "destination", "to", "end", "receiver", "recipient", "payee", "cited"}
TARGET_WORDS |= {"tgt", "followee", "child"}


def is_id_name(name: str) -> bool:
    """Whether this is plainly the nodes' own id, as `~id` and `nodeId` are and `store_id` may not be."""
    return "".join(name_words(name)) in {"id", "node", "nodeid", "vertex", "vertexid"}


def is_end_name(name: str, words: set[str]) -> bool:
    return bool(set(name_words(name)) & words)


def is_plain_end_name(name: str, words: set[str]) -> bool:
    """As `source` and `fromNodeId` are, and `source_age` is not."""
    return _without_id(name) in words


def _without_id(name: str) -> str:
    return "".join(word for word in name_words(name) if word not in ("node", "id"))


def is_known_name(name: str) -> bool:
    return is_id_name(name) or _without_id(name) in LABEL_NAMES | {"source", "src", "from", "dst", "to", "weight"}
