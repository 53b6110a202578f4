"""The PostgreSQL store: the `adonis-queue` transport, in the jobs table of the SQL adapter.

The table is the app's own, so we add no column, table or function. `connection.py` says how a call
is made, `values.py` where our own data goes, and `sql/` has the queries.
"""
