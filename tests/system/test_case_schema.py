"""The parser and schemas/case.schema.json give the same verdict on every case file in the repository.

A bad case starts with the one message that it must give. Those in bad-semantic/ have an error that
JSON Schema cannot express, and say why on their second line.
"""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml
from conftest import ROOT

SCHEMA = json.loads((ROOT / "schemas/case.schema.json").read_text())
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)


def cases_in(*folders):
    files = [
        file
        for folder in folders
        for file in sorted((ROOT / folder).rglob("*"))
        if file.suffix in {".yaml", ".yml", ".json"}
    ]
    assert files, folders
    return pytest.mark.parametrize("file", files, ids=lambda file: str(file.relative_to(ROOT)))


def load(file: Path):
    text = file.read_text(encoding="utf-8")
    return json.loads(text) if file.suffix == ".json" else yaml.safe_load(text)


def assert_rejected(lockstep, file: Path):
    message = file.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")
    result = lockstep("plan", file)
    assert result.code == 2, result.output
    assert [line for line in result.stderr.splitlines() if line.startswith(f"{file}:")] == [
        f"{file}:{message}"
    ]


@cases_in("cases", "tests/cases/good")
def test_both_accept_a_good_case(lockstep, file):
    VALIDATOR.validate(load(file))
    # These need a checkpoint, and test_family_cases.py plans them with one.
    if file.parent == ROOT / "cases/nightly/whole":
        return
    result = lockstep("plan", file)
    assert result.code == 0, result.output


@cases_in("tests/cases/bad")
def test_both_reject_a_bad_case(lockstep, file):
    assert not VALIDATOR.is_valid(load(file))
    assert_rejected(lockstep, file)


@cases_in("tests/cases/bad-semantic")
def test_the_parser_rejects_what_a_schema_cannot(lockstep, file):
    reason = file.read_text(encoding="utf-8").splitlines()[1]
    assert reason.startswith("# beyond the schema: ")
    if "in the YAML" not in reason:
        assert VALIDATOR.is_valid(load(file)), "the schema detects this error, so the file belongs in bad/"
    assert_rejected(lockstep, file)


def declared_keys(schema):
    """Every key of every mapping with fixed keys, with its own schema."""
    if isinstance(schema, dict):
        if schema.get("additionalProperties") is False:
            yield from schema["properties"].items()
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            yield from declared_keys(part)


def test_the_schema_is_valid_and_describes_every_key():
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    keys = list(declared_keys(SCHEMA))
    assert {"model", "lengths", "grid", "tp_sequence", "rtol"} <= {key for key, _ in keys}
    for key, schema in keys:
        target = SCHEMA["definitions"].get(schema.get("$ref", "").rpartition("/")[2], {})
        assert schema.get("description") or target.get("description"), key


def test_the_reference_page_names_every_key():
    page = (ROOT / "docs/cases.md").read_text(encoding="utf-8")
    assert [
        key for key, _ in declared_keys(SCHEMA) if f"`{key}`" not in page and f"`{key}:" not in page
    ] == []
