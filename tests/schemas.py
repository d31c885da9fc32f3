"""What an editor would mark in a catalog or a topology."""

import json
from functools import cache

import jsonschema_rs

from spanjudge.cli.schema import schema_text


@cache
def _validator(kind):
    return jsonschema_rs.validator_for(json.loads(schema_text(kind)))


def schema_errors(kind, data):
    return [error.message for error in _validator(kind).iter_errors(data)]
