"""The stored format, written out. After adding a migration, save its snapshot: `python -m tests.store.schema`."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from band_opencode.store import records
from band_opencode.store.migrations import MIGRATIONS

SNAPSHOT = Path(__file__).with_name("schemas") / f"format_{len(MIGRATIONS)}.json"


def tables(database):
    return sorted(
        " ".join(sql.split()) for (sql,) in database.execute("SELECT sql FROM sqlite_master WHERE sql NOTNULL")
    )


def fields(schema, definitions, path=""):
    """A line for each value in a record, with what it may hold. Class names and docstrings are no part of a format."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    if alternatives := schema.get("anyOf") or schema.get("oneOf"):
        tags = {reference: f"<{tag}>" for tag, reference in schema.get("discriminator", {}).get("mapping", {}).items()}
        for alternative in alternatives:
            yield from fields(alternative, definitions, path + tags.get(alternative.get("$ref"), ""))
    elif "properties" in schema:
        for name, value in schema["properties"].items():
            yield from fields(value, definitions, f"{path}.{name}")
    elif "items" in schema:
        yield from fields(schema["items"], definitions, f"{path}[]")
    elif isinstance(schema.get("additionalProperties"), dict):
        keys = "|".join(schema.get("propertyNames", {}).get("enum", ()))
        yield from fields(schema["additionalProperties"], definitions, f"{path}{{{keys}}}")
    else:
        kept = {key: value for key, value in schema.items() if key not in ("title", "description", "default")}
        yield f"{path}: {kept.get('enum') or kept.get('const') or ' '.join(map(str, kept.values()))}"


def record_fields(adapter):
    schema = adapter.json_schema()
    return sorted(fields(schema, schema.get("$defs", {})))


def current():
    with closing(sqlite3.connect(":memory:")) as database:
        for migrate in MIGRATIONS:
            migrate(database)
        return {"tables": tables(database)} | {query: record_fields(a) for query, a in records.BY_QUERY.items()}


if __name__ == "__main__":
    with SNAPSHOT.open("x") as file:  # never over an earlier one: a changed schema needs the next number
        file.write(json.dumps(current(), indent=1) + "\n")
