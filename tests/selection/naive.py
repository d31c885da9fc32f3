"""The filter language as the manual states it, by walking the tree, with no shortcuts.

It runs on a trace as plain data. It knows no limits, times or aliases.
"""

import ast
import math
import operator

OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def interpret(expression, fields):
    return truth(value_of(ast.parse(expression, mode="eval").body, fields))


def truth(value):
    return value if isinstance(value, bool) else None


def negate(value):
    return None if truth(value) is None else not value


def either(values):
    values = [truth(value) for value in values]
    return True if True in values else None if None in values else False


def both(values):
    return negate(either(map(negate, values)))


def is_number(value):
    return type(value) in (int, float)


def same_type(one, other):
    return (is_number(one) and is_number(other)) or (one is not None and type(one) is type(other))


def equal(one, other):
    if not same_type(one, other):
        return None
    if isinstance(one, list):
        pairs = zip(one, other, strict=False)
        return len(one) == len(other) and all(a is b or equal(a, b) for a, b in pairs)
    return one == other


def contains(container, member):
    if isinstance(container, list) and member is not None:
        return either(equal(member, item) for item in container if item is not None)
    if isinstance(container, str) and isinstance(member, str):
        return member.casefold() in container.casefold()
    return None


def compare(op, one, other):
    match op:
        case ast.Is():
            return one is None
        case ast.IsNot():
            return one is not None
        case ast.Eq():
            return equal(one, other)
        case ast.NotEq():
            return negate(equal(one, other))
        case ast.In():
            return contains(other, one)
        case ast.NotIn():
            return negate(contains(other, one))
    if same_type(one, other) and not isinstance(one, bool | list):
        return OPERATORS[type(op)](one, other)
    return None


def finite(function, *arguments):
    try:
        result = function(*arguments)
    except (ZeroDivisionError, ValueError, TypeError):
        return None
    return result if math.isfinite(result) else None


def call(name, value):
    if name == "float":
        return finite(float, value)
    if name == "len":
        return len(value) if isinstance(value, str | list) else None
    if not isinstance(value, list):
        return None
    if name in ("any", "all"):
        trues = [item for item in value if item is True]
        return bool(trues) if name == "any" else len(trues) == len(value)
    if name == "sum":
        return finite(sum, [item for item in value if isinstance(item, int | float)])
    return finite(min if name == "min" else max, filter(is_number, value))


def upper(value):
    if isinstance(value, list):
        return [upper(item) for item in value]
    return value.upper() if isinstance(value, str) else value


def value_of(node, names):
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return names[name]
        case ast.Attribute(owner, key) | ast.Subscript(owner, ast.Constant(key)):
            return value_of(owner, names).get(key)
        case ast.List(items):
            return [value_of(item, names) for item in items]
        case ast.UnaryOp(ast.Not(), operand):
            return negate(value_of(operand, names))
        case ast.BoolOp(op, operands):
            combine = either if isinstance(op, ast.Or) else both
            return combine([value_of(operand, names) for operand in operands])
        case ast.BinOp(left, op, right):
            sides = value_of(left, names), value_of(right, names)
            return finite(OPERATORS[type(op)], *sides) if all(map(is_number, sides)) else None
        case ast.Compare(left, ops, others):
            sides = [value_of(side, names) for side in (left, *others)]
            if getattr(left, "attr", None) == "span_kind":
                sides = upper(sides)
            return both(list(map(compare, ops, sides, sides[1:])))
        case ast.Call(ast.Name(name), [argument]):
            return call(name, value_of(argument, names))
        case ast.ListComp(item, [loop]) | ast.GeneratorExp(item, [loop]):
            members = value_of(loop.iter, names)
            if not isinstance(members, list):
                return None
            scopes = [{**names, loop.target.id: member} for member in members]
            return [
                value_of(item, scope)
                for scope in scopes
                if all(value_of(test, scope) is True for test in loop.ifs)
            ]
    raise NotImplementedError(ast.dump(node))
