"""Reading the YAML that people write."""

import re
from pathlib import Path
from typing import Any

import yaml

from tenuto.errors import InputError

_MAX_CHARACTERS = 100_000


class _Loader(yaml.SafeLoader):
    """YAML without its traps: `no` is Norwegian, 1e-4 a number, and a repeated key an error."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in seen:
                problem = "a setting's name is repeated, or is not a word"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return {key.value: self.construct_object(value, deep=True) for key, value in node.value}

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(problem="aliases are not read", problem_mark=self.get_mark())
        return super().compose_node(parent, index)


_Loader.yaml_implicit_resolvers = {}
for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


def parse_yaml(text: str, source: object) -> Any:
    if len(text) > _MAX_CHARACTERS:
        raise InputError(f"{source}: over {_MAX_CHARACTERS:,} characters. Give settings only.")
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{source}:{mark.line + 1}" if mark and isinstance(source, Path) else source
        problem = getattr(error, "problem", None) or error
        raise InputError(f"{place}: not valid YAML ({problem}). Correct it.") from error
