"""YAML. Values stay PyYAML's nodes, which keep their spelling, their quotes and their tags."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

_STANDARD = "tag:yaml.org,2002:"
_NULL = f"{_STANDARD}null"
# Hydra reads directives such as "# @package _global_" from the comments at the top.
_HEADER = re.compile(r"([ \t]*(#.*)?\r?\n)*")


@dataclass(frozen=True)
class _Key:
    text: str
    node: ScalarNode = field(compare=False)

    def __str__(self) -> str:
        return self.text


class _Section(dict[_Key, Any]):
    """A mapping, with a tag such as `!new:torch.optim.Adam` if it has one."""

    tag = f"{_STANDARD}map"


def parse(text: str) -> Any:
    try:
        return _contents(yaml.compose(text, yaml.SafeLoader))
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None


def spelling(value: Any) -> str:
    node = _node(value)
    tag = "" if node.tag.startswith(_STANDARD) else f"{node.tag} "
    if isinstance(node, SequenceNode):
        return f"{tag}[{', '.join(map(spelling, node.value))}]"
    if isinstance(node, MappingNode):
        pairs = (f"{spelling(key)}: {spelling(item)}" for key, item in node.value)
        return f"{tag}{{{', '.join(pairs)}}}"
    text = _serialized(node).removesuffix("...\n").strip()
    return " ".join(text.splitlines()) if node.value or node.tag != _NULL else "null"


def write(contents: Mapping[Any, Any], original: str) -> str:
    header = _HEADER.match(original)
    return (header[0] if header else "") + _serialized(_node(contents))


def _contents(node: Node | None) -> Any:
    """Turn mappings into sections. One that an alias or a merge repeats becomes a copy."""
    if not isinstance(node, MappingNode):
        return node
    yaml.SafeLoader("").flatten_mapping(node)
    if not all(isinstance(key, ScalarNode) for key, _ in node.value):
        raise ValueError(
            f"line {node.start_mark.line + 1} has a template, or a key that is no text"
        )
    section = _Section({_Key(key.value, key): _contents(value) for key, value in node.value})
    section.tag = node.tag
    return section


def _node(value: Any) -> Node:
    if isinstance(value, Node):
        return value
    # A key of its own, or PyYAML would write an alias for each that a copied section repeats.
    pairs = [(_copy(key.node), _copy(_node(item))) for key, item in value.items()]
    return MappingNode(getattr(value, "tag", _Section.tag), pairs, flow_style=False)


def _copy(node: Node) -> Node:
    if isinstance(node, ScalarNode):
        return ScalarNode(node.tag, node.value, style=node.style)
    return node


def _serialized(node: Node) -> str:
    return yaml.serialize(node, Dumper=yaml.SafeDumper, width=sys.maxsize, allow_unicode=True)
