"""The functions of a program. Each op is one, with its options as keywords."""

import re
from collections.abc import Mapping
from typing import Any

from spcli.engine.expression import Node
from spcli.kernels.errors import Refusal
from spcli.kernels.ops import OPS, op_class
from spcli.kernels.ops.base import Op, Option

# A function that an op takes as its FUNCTION -> that op.
OP_OF_FUNCTION = {
    function: name
    for name in ("map", "reduce")
    for function in op_class(name).options()["function"].kind
}
NAMES = (*OPS, *OP_OF_FUNCTION, "eye", "full")
EXPECTED = {
    "flag": "True or False",
    "int": "a whole number",
    "ints": "a whole number, or a tuple of them",
    "real": "a real number",
    "number": "a number",
    "tensor": "a tensor",
    "text": "a text",
    "texts": "a text, or a tuple of them",
    "labels": "a file's path, as text",
    "groups": "an annotation's name or '@FILE', as text",
    "keys": "a tuple of texts",
    "indexers": "given after the tensor",
}


def in_keywords(message: object) -> str:
    """An op's message, with each option spelled as a program spells it. `Commands` stay."""

    def keyword(found: re.Match[str]) -> str:
        if not found[1]:
            return found[0]
        value = f"={found[2]}" if found[2] else f'="{found[3]}"' if found[3] else ""
        return found[1].replace("-", "_") + value

    return re.sub(
        r"`[^`]*`|--([a-z][a-z-]*)(?: (-?[0-9]+)| (float64|inner|position))?", keyword, str(message)
    )


def plain(value: Any) -> Any:
    """What is known of an argument without reading any data: a typed number is that number."""
    if isinstance(value, tuple | list):
        return tuple(map(plain, value))
    return value.spec.number if isinstance(value, Node) and value.spec.number is not None else value


def setting(name: str, kind: str | tuple[str, ...], given: Any) -> Any:
    """An option's value, from a keyword's."""
    if isinstance(kind, tuple):
        if not isinstance(given, str) or given not in kind:
            raise Refusal(f"{name} is one of {', '.join(map(repr, kind))}")
        return given
    if kind == "tensor" and isinstance(given, Node):
        return given
    value = plain(given)
    if (kind, type(value)) in (("ints", int), ("texts", str)):
        value = (value,)
    are_texts = type(value) is tuple and all(type(x) is str for x in value)
    is_right = {
        "flag": type(value) is bool,
        "int": type(value) is int,
        "ints": type(value) is tuple and all(type(x) is int for x in value),
        "real": type(value) in (int, float) and value == value,
        "number": type(value) in (int, float, complex),
        **dict.fromkeys(("text", "labels", "groups"), type(value) is str),
        **dict.fromkeys(("keys", "texts"), are_texts),
    }
    if not is_right.get(kind, False):
        typed = ", typed or computed from shapes" if isinstance(value, Node) else ""
        raise Refusal(f"{name} must be {EXPECTED[kind]}{typed}")
    return value


def _keywords_of(cls: type[Op]) -> dict[str, tuple[str, Option]]:
    return {spec.name or attribute: (attribute, spec) for attribute, spec in cls.options().items()}


def bound(name: str, operands: list[Any], keywords: Mapping[str, Any]) -> tuple[Op, list[Node]]:
    """An op of the table, and all its operands."""
    cls, settings, tensors = op_class(name), {}, []
    known = _keywords_of(cls)
    for keyword in keywords.keys() - known.keys():
        raise Refusal(f"{name} has no keyword '{keyword}'; it has {', '.join(known) or 'none'}")
    for keyword, (attribute, spec) in known.items():
        if keywords.get(keyword) is not None:
            settings[attribute] = setting(keyword, spec.kind, keywords[keyword])
            if spec.kind == "tensor":
                tensors.append(settings[attribute])
                settings[attribute] = True
        elif spec.required:
            raise Refusal(f"{name} needs {keyword}=...")
    names = [own for own in cls.operand_names if own != "..."]
    if len(operands) != len(names) and not ("..." in cls.operand_names and operands):
        call = f"{name}({', '.join(cls.operand_names)})"
        raise Refusal(f"{call} is given {len(operands)} operands; options go by keyword")
    if not all(isinstance(operand, Node) for operand in operands):
        raise Refusal(f"the operands of {name} must be tensors or numbers")
    return cls(**settings), [*operands, *tensors]
