"""Random changes to a table `orders`, made steadily in the background."""

import contextlib
import datetime as dt
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

from harness.process import wait_until

# Changes go to a range of this many keys.
KEYS = 120


def text(chance):
    return chance.choice(["", "plain", "it's", 'a "quote", a \\', "Grüße 世界 🙂"]) + str(chance.randrange(1000))


def large_text(chance):
    """The long one is too random to stay in a row of PostgreSQL, so an update that leaves it alone does not send it."""
    return chance.choice(["short", chance.randbytes(3000).hex()])


def integers(low, high):
    return lambda chance: chance.choice([low, high, chance.randint(low, high), chance.randint(low, high)])


def decimals(precision, scale):
    return lambda chance: Decimal(integers(1 - 10**precision, 10**precision - 1)(chance)).scaleb(-scale)


def times(step):
    return lambda chance: dt.datetime(2024, 1, 1) + step * chance.randrange(dt.timedelta(days=365) // step)


def or_null(make):
    return lambda chance: None if chance.random() < 0.15 else make(chance)


class Workload:
    """`columns` maps each name to a function that makes its values. Change it, or `database`, only while `paused`.

    `move_on` shifts the range of keys by half. The rows that it leaves behind never change again, so whatever
    went wrong for them still shows at the end."""

    def __init__(self, database, columns, seed):
        self.database, self.columns = database, columns
        self.chance = random.Random(seed)
        self.first_key = 0
        self._changes = 0
        self._lock = threading.Lock()
        self.fill(range(KEYS))

    @contextlib.contextmanager
    def running(self):
        done = threading.Event()

        def work():
            while not done.is_set():
                with self._lock:
                    self._change()
                    self._changes += 1
                time.sleep(0.01)

        with ThreadPoolExecutor(1) as pool:
            self._worker = pool.submit(work)
            try:
                yield
            finally:
                done.set()
        self._worker.result()

    def paused(self):
        return self._lock

    def wait_for_changes(self, count=40):
        goal = self._changes + count
        wait_until(lambda: self._changes >= goal or self._worker.done(), "the workload", pause=0.02)
        if self._worker.done():
            self._worker.result()

    def move_on(self):
        self.wait_for_changes()
        with self.paused():
            self.first_key += KEYS // 2
            self.fill(range(self.first_key + KEYS // 2, self.first_key + KEYS))

    def fill(self, keys):
        for key in keys:
            self.insert(key, self._values(self.columns))

    def _values(self, names):
        return {name: self.columns[name](self.chance) for name in names}

    def _change(self):
        key, other = (self.first_key + n for n in self.chance.sample(range(KEYS), 2))
        some = self._values(self.chance.sample(sorted(self.columns), 2))
        whole = self._values(self.columns)
        kind = self.chance.choices(["update", "update many", "delete", "change key"], [5, 1, 2, 2])[0]
        if not self.exists(key):
            self.insert(key, whole)
        elif kind == "update many":
            self.update(key, key + 5, some)
        elif kind == "delete":
            self.delete(key)
        elif kind == "change key" and not self.exists(other):
            # It sets every column, because no stream tells what an unsent value was under the old key.
            self.change_key(key, other, whole)
        else:
            self.update(key, key, some)


class SqlWorkload(Workload):
    def exists(self, key):
        return any(self.database.execute("SELECT id FROM orders WHERE id = %s", [key]))

    def insert(self, key, values):
        places = ", ".join(["%s"] * len(values))
        self.database.execute(
            f"INSERT INTO orders (id, {', '.join(values)}) VALUES (%s, {places})", [key, *values.values()]
        )

    def update(self, first, last, values):
        assignments = ", ".join(f"{name} = %s" for name in values)
        self.database.execute(
            f"UPDATE orders SET {assignments} WHERE id BETWEEN %s AND %s", [*values.values(), first, last]
        )

    def delete(self, key):
        self.database.execute("DELETE FROM orders WHERE id = %s", [key])

    def change_key(self, old, new, values):
        self.update(old, old, values | {"id": new})


class MongoDbWorkload(Workload):
    """A NULL is an absent field. `make_id` turns a key into an `_id`, and must keep the order."""

    def __init__(self, database, columns, seed, make_id):
        self.make_id = make_id
        super().__init__(database, columns, seed)

    def exists(self, key):
        return self.database.orders.find_one(self.make_id(key)) is not None

    def insert(self, key, values):
        fields = {name: value for name, value in values.items() if value is not None}
        self.database.orders.insert_one({"_id": self.make_id(key), **fields})

    def update(self, first, last, values):
        changes = {"$set": {}, "$unset": {}}
        for name, value in values.items():
            changes["$unset" if value is None else "$set"][name] = value
        self.database.orders.update_many({"_id": {"$gte": self.make_id(first), "$lte": self.make_id(last)}}, changes)

    def delete(self, key):
        self.database.orders.delete_one({"_id": self.make_id(key)})

    def change_key(self, old, new, values):
        self.delete(old)
        self.insert(new, values)
