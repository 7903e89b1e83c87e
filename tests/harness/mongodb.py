"""MongoDB as a replica set of one, which change streams need."""

import shutil
from pathlib import Path
from typing import Any

import pymongo
import pymongo.database

from harness import conda
from harness.process import HOST, Process, free_port, listening, unique

Database = pymongo.database.Database[dict[str, Any]]


class MongoDb:
    def __init__(self, directory: Path) -> None:
        self.port = free_port(27017)
        self.url = f"mongodb://{HOST}:{self.port}"
        self.data = directory / "data"
        self.data.mkdir()
        flags = [f"--dbpath={self.data}", f"--bind_ip={HOST}", f"--port={self.port}", "--nounixsocket"]
        flags += ["--replSet=rs0", "--oplogSize=100", "--wiredTigerCacheSizeGB=0.25"]
        self.process = Process([conda.program("mongodb", "8.0.23", "mongod"), *flags], directory / "mongodb.log")
        self.client = pymongo.MongoClient[dict[str, Any]](self.url, directConnection=True, connect=False)

    def wait_ready(self) -> None:
        self.process.wait_until(lambda: listening(self.port), "MongoDB")
        members = [{"_id": 0, "host": f"{HOST}:{self.port}"}]
        self.client.admin.command("replSetInitiate", {"_id": "rs0", "members": members})
        self.process.wait_until(lambda: self.client.admin.command("hello")["isWritablePrimary"], "a primary")

    def close(self) -> None:
        self.client.close()
        self.process.kill()
        shutil.rmtree(self.data)

    def create_database(self) -> Database:
        return self.client[unique("db")]
