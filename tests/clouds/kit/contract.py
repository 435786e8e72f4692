"""Holds a fake's traffic to the provider's own description of its API."""

import functools
import json
import os
import re
import sys
from pathlib import Path
from urllib.parse import unquote

import jsonschema
import yaml

from tests.beds import bed
from tests.requirements import DATA, missing

_METHODS = ("get", "put", "post", "delete", "patch", "head")
_NOT_DECLARED_HEADERS = ("accept", "content-type", "authorization")


class Contract:
    """Each method returns what is wrong, as a list of sentences."""

    def check_request(self, call):
        raise NotImplementedError

    def check_reply(self, call, answer):
        raise NotImplementedError


@functools.cache
def saved_spec(name):
    """Shared between tests, so change only a copy."""
    path = DATA / "api-specs" / name
    if not path.exists():
        missing(
            f"needs the provider's API document {name}: set ANYSKY_TEST_DATA to the folder with api-specs/"
        )
    return _read(path)


def given_spec(name):
    """A document that no package has, if there is a copy in the folder $ANYSKY_TEST_CONTRACTS."""
    path = Path(os.environ.get("ANYSKY_TEST_CONTRACTS") or "/nonexistent") / name
    return _read(path) if path.exists() else None


def _read(path):
    return (
        json.loads(path.read_text())
        if path.suffix == ".json"
        else yaml.load(path.read_text(), yaml.CSafeLoader)
    )


def sdk_folder(cloud):
    """Where `tests/beds/contracts install` put the packages of tests/beds/contract-packages/CLOUD.txt."""
    folder = bed.CACHE / "contracts" / sys.implementation.cache_tag / cloud
    if not (folder / ".installed").exists():
        missing(f"needs the provider's own SDK: run `tests/beds/contracts install {cloud}`")
    return folder


class OpenApi(Contract):
    """OpenAPI 3.0 or 3.1, or Swagger 2. A request may have no field or parameter that is not declared.

    `base` is what the API's paths have before those of the documents. A subclass may mend a known gap.
    """

    def __init__(self, *documents, base=""):
        self._operations = [
            (_pattern(base + template), method.upper(), document, item)
            for document in documents
            for template, item in document["paths"].items()
            for method in _METHODS
            if method in item
        ]
        self._operations.sort(key=lambda each: each[0].groups)

    def check_request(self, call):
        if not (found := self._find(call)):
            return ["the contract has no such operation"]
        document, operation, parameters, in_path = found
        faults = [
            f"the query parameter {name} is not declared"
            for name in call.queries.keys() - {each["name"] for each in parameters if each["in"] == "query"}
        ]
        for each in parameters:
            faults += _check_parameter(document, each, call, in_path)
        body = _resolved(document, operation.get("requestBody", {}))
        body = next((each for each in parameters if each["in"] == "body"), body)
        if not call.body:
            return faults + ["it needs a body"] * bool(body.get("required"))
        kind = call.headers.get_content_type()
        schema = body.get("schema") or body.get("content", {}).get(kind, {}).get("schema")
        if schema is None:
            return [*faults, f"it takes no body of the type {kind}"]
        value = call.json if "json" in kind else call.form
        return faults + schema_faults(document, schema, value, is_request=True)

    def check_reply(self, call, answer):
        if not (found := self._find(call)):
            return []
        document, operation, *_ = found
        replies = {str(status).upper(): reply for status, reply in operation["responses"].items()}
        status = str(answer.status)
        reply = replies.get(status, replies.get(f"{status[0]}XX", replies.get("DEFAULT")))
        if reply is None:
            return [f"the status {status} is not declared"]
        reply = _resolved(document, reply)
        kinds = reply.get("content") or {}
        schema = reply.get("schema") or kinds.get("application/json", next(iter(kinds.values()), {})).get(
            "schema"
        )
        if schema is None:
            return [] if kinds or not answer.body else [f"a {status} has no body"]
        return schema_faults(document, schema, answer.body)

    def _find(self, call):
        for pattern, method, document, item in self._operations:
            if method == call.method and (found := pattern.fullmatch(call.path)):
                operation = item[method.lower()]
                listed = [*item.get("parameters", ()), *operation.get("parameters", ())]
                names = re.findall(r"\(\?#(.*?)\)", pattern.pattern)
                in_path = dict(zip(names, map(unquote, found.groups()), strict=True))
                return document, operation, [_resolved(document, each) for each in listed], in_path
        return None


def schema_faults(document, schema, value, is_request=False):
    """Against a JSON Schema whose references point into `document`."""
    validator = _validator(is_request)(document).evolve(schema=schema)
    errors = (jsonschema.exceptions.best_match([each]) for each in validator.iter_errors(value))
    faults = [f"{each.json_path}: {each.message[:300]}" for each in errors]
    return faults + (list(_undeclared(document, [schema], value, "$")) if is_request else [])


@functools.cache
def _validator(is_request):
    """All dialects at once: `nullable`, bounds made exclusive by a flag, and one-way fields."""
    usual = jsonschema.Draft202012Validator.VALIDATORS

    def lenient(keyword):
        def check(validator, setting, value, schema):
            if value is None and (schema.get("nullable") or schema.get("x-nullable")):
                return
            if keyword.startswith("exclusive") and isinstance(setting, bool):
                setting = schema.get(keyword.removeprefix("exclusive").lower()) if setting else None
                if setting is None:
                    return
            if keyword == "required":
                other_way, fields = "readOnly" if is_request else "writeOnly", schema.get("properties", {})
                setting = [name for name in setting if not fields.get(name, {}).get(other_way)]
            yield from usual[keyword](validator, setting, value, schema) or ()

        return check

    return jsonschema.validators.extend(
        jsonschema.Draft202012Validator, {name: lenient(name) for name in usual}
    )


def _undeclared(document, schemas, value, place):
    schemas = list(_alternatives(document, schemas))
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _undeclared(
                document, [s["items"] for s in schemas if "items" in s], item, f"{place}[{index}]"
            )
    elif isinstance(value, dict) and any(each.get("properties") for each in schemas):
        is_open = any(each.get("additionalProperties", False) is not False for each in schemas)
        for name, item in value.items():
            if own := [each["properties"][name] for each in schemas if name in each.get("properties", ())]:
                yield from _undeclared(document, own, item, f"{place}.{name}")
            elif not is_open:
                yield f"{place}.{name} is not declared"


def _alternatives(document, schemas):
    for schema in (_resolved(document, each) for each in schemas if isinstance(each, dict)):
        yield schema
        yield from _alternatives(
            document, [s for key in ("allOf", "anyOf", "oneOf") for s in schema.get(key, ())]
        )


def _check_parameter(document, parameter, call, in_path):
    name, where = parameter["name"], parameter["in"]
    if where == "header" and name.lower() not in _NOT_DECLARED_HEADERS:
        texts = call.headers.get_all(name)
    elif where in ("path", "query"):
        texts = [in_path[name]] if where == "path" else call.queries.get(name)
    else:
        return []
    if not texts:
        return [f"the {where} parameter {name} is missing"] * bool(parameter.get("required"))
    schema = parameter.get("schema") or {k: v for k, v in parameter.items() if k != "required"}
    parts = [part for text in texts for part in text.split(",")]
    readings = [texts[0], _typed(texts[0]), parts, list(map(_typed, parts))]
    faults = [schema_faults(document, schema, each) for each in readings]
    return [f"the {where} parameter {name}: {faults[0][0]}"] if all(faults) else []


def _typed(text):
    try:
        return json.loads(text)
    except ValueError:
        return text


def _resolved(document, node):
    while "$ref" in node:
        steps = [unquote(step).replace("~1", "/") for step in node["$ref"].split("/")[1:]]
        node = functools.reduce(lambda at, step: at[step], steps, document)
    return node


def _pattern(template):
    parts = re.split(r"\{(.*?)\}", template)
    return re.compile("".join(f"(?#{p})([^/]+)" if i % 2 else re.escape(p) for i, p in enumerate(parts)))
