import os

import django
from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import connection

from durable_pools import Worker
from tests.apps.journal import FOLDER

database = {"ENGINE": "django.db.backends.sqlite3", "NAME": FOLDER / "db"}
settings.configure(DATABASES={"default": database | {"CONN_MAX_AGE": int(os.environ["MAX_AGE"])}})
django.setup()
worker = Worker()


@worker.step
def query(then_drop):
    with connection.cursor() as cursor:
        (row,) = cursor.execute("select 1").fetchone()
    if then_drop:
        connection.connection.close()
    return row


@worker.step
async def aquery(then_drop):
    return await sync_to_async(query)(then_drop)
