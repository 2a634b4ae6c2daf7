"""Dumps and loads a store as PostgreSQL, MongoDB and Redis hold it, with nothing but each one's own client."""

import base64
import json
import subprocess

import psycopg

from tests.postgres import _programs

FILES = {"postgresql": "postgresql.sql", "mongodb": "mongodb.json", "redis": "redis.json"}


def dump(kind, url):
    return {"postgresql": _dump_postgresql, "mongodb": _dump_mongodb, "redis": _dump_redis}[kind](url)


def load(kind, url, text):
    {"postgresql": _load_postgresql, "mongodb": _load_mongodb, "redis": _load_redis}[kind](url, text)


def _dump_postgresql(url):
    """Plain SQL, without pg_dump's comments, psql commands and settings, which differ between versions."""
    options = ["--no-owner", "--no-privileges", "--no-tablespaces", "--column-inserts", "--encoding=UTF8"]
    done = subprocess.run([_programs() / "pg_dump", *options, url], check=True, capture_output=True, encoding="utf-8")
    lines = done.stdout.split("\n")
    return "".join(f"{line}\n" for line in lines if line and not line.startswith(("--", "\\", "SET ")))


def _load_postgresql(url, text):
    with psycopg.connect(url) as connection:
        connection.execute(text)


def _dump_mongodb(url):
    """Each collection's options, indexes and documents, as canonical extended JSON."""
    from bson import json_util
    from pymongo import MongoClient

    with MongoClient(url) as client:
        db = client.get_default_database()
        collections = {
            name: {
                "options": db[name].options(),
                "indexes": [{key: index[key] for key in index if key != "v"} for index in db[name].list_indexes()],
                "documents": list(db[name].find()),
            }
            for name in sorted(db.list_collection_names())
        }
    return json_util.dumps(collections, json_options=json_util.CANONICAL_JSON_OPTIONS) + "\n"


def _load_mongodb(url, text):
    from bson import json_util
    from pymongo import MongoClient

    with MongoClient(url) as client:
        db = client.get_default_database()
        for name, saved in json_util.loads(text).items():
            db.create_collection(name, **saved["options"])
            db.command("createIndexes", name, indexes=saved["indexes"])
            if saved["documents"]:
                db[name].insert_many(saved["documents"])


def _dump_redis(url):
    """Each key with its type and contents. Bytes that aren't UTF-8 are given as {"base64": ...}."""
    from redis import Redis

    with Redis.from_url(url) as client:
        readers = {
            "string": client.get,
            "hash": lambda key: sorted(client.hgetall(key).items()),
            "set": lambda key: sorted(client.smembers(key)),
            "zset": lambda key: client.zrange(key, 0, -1, withscores=True),
        }
        keys = [(key, client.type(key).decode()) for key in sorted(set(client.scan_iter()))]
        assert all(client.ttl(key) == -1 for key, _ in keys), "A key expires, which a dump doesn't record."
        saved = [{"key": key, "type": type, "contents": readers[type](key)} for key, type in keys]
    return json.dumps(saved, default=_from_bytes) + "\n"


def _from_bytes(data):
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}


def _load_redis(url, text):
    from redis import Redis

    saved = json.loads(text, object_hook=lambda item: base64.b64decode(item["base64"]) if "base64" in item else item)
    with Redis.from_url(url) as client, client.pipeline() as pipeline:
        writers = {
            "string": pipeline.set,
            "hash": lambda key, pairs: pipeline.hset(key, mapping=dict(pairs)),
            "set": lambda key, members: pipeline.sadd(key, *members),
            "zset": lambda key, pairs: pipeline.zadd(key, dict(pairs)),
        }
        for item in saved:
            writers[item["type"]](item["key"], item["contents"])
        pipeline.execute()
