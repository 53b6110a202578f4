"""A whole fleet on virtual time, with a seed that chooses its workload and its faults.

Real: the supervisors, their runners, the store in memory, and the operator's plans.
Modelled: processes, pods, the network, the steps' code and the engine.

`scenario.py` draws what happens, and `fleet.py` runs it. The checks look only at what a user could
see: `witness.py` from inside the steps, `engine.py` at the results, and `monitor.py` at the waits.
"""
