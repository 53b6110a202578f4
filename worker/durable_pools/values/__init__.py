"""How a value crosses between Python and JavaScript: exactly, or not at all.

Whatever would arrive rounded, relabelled or with a part missing is refused with its path.

- `writing.py` turns any Python value into JSON, with `arrays.py`, `generators.py`, `models.py`
  and `times.py`.
- `declared.py` checks a value against a type hint, after `unpacking.py` has prepared an output.
- `coercions.py` finds what pydantic's validation has changed or ignored without an error. It
  reads a type through `schemas.py`, and judges with `fields.py` and `scalars.py`.
- `read_fields.py` lists the fields that a type reads, so that a rollout can tell if one is dropped.

NumPy, pandas, polars and pydantic are imported only once a value of theirs has been seen.
"""
