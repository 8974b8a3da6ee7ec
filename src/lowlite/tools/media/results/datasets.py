"""Class names in a dataset's YAML file, as Ultralytics and Roboflow write it."""

import re

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from lowlite.errors import InputError


def class_names(text: str, origin: str) -> list[str]:
    """The names by class, empty for a class that is left out.

    Only the syntax tree is read. No tag builds an object, and a class called `no` stays a word.
    """
    try:
        root = yaml.compose(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"Line {mark.line + 1} of {origin}" if mark else origin
        raise InputError(
            f"{place} is not valid YAML: {getattr(error, 'problem', error)}."
        ) from None
    fields = root.value if isinstance(root, MappingNode) else []
    lists = [value for key, value in fields if key.value == "names"]
    if len(lists) != 1 or isinstance(lists[0], ScalarNode):
        raise InputError(f"{origin} must have one entry `names`, such as `names: [cat, dog]`.")

    def refuse(node: Node, problem: str) -> InputError:
        return InputError(f"Line {node.start_mark.line + 1} of {origin} {problem}.")

    def word(node: Node) -> str:
        if not isinstance(node, ScalarNode):
            raise refuse(node, "has a list or a mapping for a name. Put the name in quotes")
        return " ".join(node.value.split())

    if isinstance(lists[0], SequenceNode):
        return [word(node) for node in lists[0].value]
    names: dict[int, str] = {}
    for key, value in lists[0].value:
        if not re.fullmatch("[0-9]{1,6}", number := word(key)):
            raise refuse(key, f"has {number[:40]!r} for a class number. Write it as in `0: cat`")
        if int(number) in names:
            raise refuse(key, f"names class {number} a second time. Give each class its own number")
        names[int(number)] = word(value)
    return [names.get(index, "") for index in range(max(names, default=-1) + 1)]
