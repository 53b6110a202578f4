"""The autoscaler: signals and the time in, a number of pods and its reason out. Pure.

The model. A *rule* (`rules.py`) turns the jobs in hand and the usual load into a number of pods.
No one rule suits all traffic, so each pool chooses its own. `replay.py` feeds the pool's real
arrivals to one simulated pool for each rule, `scores.py` adds up what each would have cost and how
many of its steps would have been late, and `tuner.py` follows the best. `need.py` applies that rule
to the real queues, and lowers the answer where a limit (`ceilings.py`) or a saturated service
(`saturation.py`) would make more pods useless. `suspects.py` adds the pods that jobs which are
suspected of a crash need to themselves. `decide.py` is the entry point: it smooths the answer over
time, and keeps it within the pool's bounds.

The guarantees, whichever rule is followed:

- The answer is from minReplicas to maxReplicas, or 0 while the pool is suspended.
- A pool with a job that it could start has at least one pod, and one job wakes only one.
- No pod is removed while steps are overdue, unless a limit or saturation makes it useless.
- While the store cannot be read, the number of pods does not change.
- Pods that are stuck are not answered with ever more pods.

Starting 95% of steps within targetWait is an aim, not a guarantee. When the pool cannot meet it,
the decision says why.

Times are in seconds. All state is in `Memory`, which each decision returns for the next. What has
been learned is also stored in the pool's status (`record.py`), so that it outlasts a leader.
"""
