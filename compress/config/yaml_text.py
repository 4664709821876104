"""Reading YAML with every value left as the text that was typed, for the schema to convert.

YAML's own guesses would read the class `010` as 8 and the class `no` as false.
"""

from typing import Any, ClassVar

import yaml

from compress.errors import InputError, shortened

MAX_VALUES, MAX_CHARACTERS = 100_000, 1_000_000
NULLS = "", "~", "null", "Null", "NULL"
TAG = "tag:yaml.org,2002:"
SCALAR_TYPES = "str", "int", "float", "bool"


class _Loader(yaml.SafeLoader):
    """A safe YAML loader that leaves scalars as text, and refuses repeated keys and huge input."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        "<": yaml.SafeLoader.yaml_implicit_resolvers["<"]  # Only the merge key keeps its meaning.
    }
    yaml_constructors: ClassVar[dict[Any, Any]] = {
        None: yaml.SafeLoader.construct_undefined,
        f"{TAG}null": yaml.SafeLoader.construct_yaml_null,
        f"{TAG}seq": yaml.SafeLoader.construct_yaml_seq,
        f"{TAG}map": yaml.SafeLoader.construct_yaml_map,
        **{TAG + kind: yaml.SafeLoader.construct_scalar for kind in SCALAR_TYPES},
    }

    def construct_document(self, node: yaml.Node) -> Any:
        """Refuse a document that its aliases make huge or endless."""
        pending, values, characters = [node], 0, 0
        while pending:
            if (values := values + 1) + len(pending) > MAX_VALUES:
                raise yaml.YAMLError(f"it stands for more than {MAX_VALUES:,} values")
            match pending.pop():
                case yaml.MappingNode(value=pairs):
                    pending += [part for pair in pairs for part in pair]
                case yaml.SequenceNode(value=items):
                    pending += items
                case yaml.ScalarNode(value=text):
                    characters += len(text)
        if characters > MAX_CHARACTERS:
            raise yaml.YAMLError(f"it stands for more than {MAX_CHARACTERS:,} characters")
        return super().construct_document(node)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Refuse a repeated key, which would drop half of a section, and mark unset values.

        Only a key's value can be null. In a list, `null` is a name like any other.
        """
        node, seen = super().compose_mapping_node(anchor), set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(None, None, "a key must be a name", key.start_mark)
            if key.value in seen:
                problem = f"{shortened(key.value)} is given twice"
                raise yaml.MarkedYAMLError(None, None, problem, key.start_mark)
            seen.add(key.value)
            if isinstance(value, yaml.ScalarNode) and not value.style and value.value in NULLS:
                value.tag = f"{TAG}null"
        return node


def parse_yaml(text: str | bytes, source: str) -> Any:
    """Return the document as dicts, lists and text. Raise InputError if it is not valid YAML."""
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        raise InputError(f"{source} is not valid YAML: {shortened(error, 600)}") from error


def parse_value(text: str, source: str) -> Any:
    """Parse a `--set` value as YAML if it starts with a bracket or quote, or else as text."""
    if (text := text.strip()).startswith(("[", "{", '"', "'")):
        return parse_yaml(text, source)
    return None if text in NULLS else text
