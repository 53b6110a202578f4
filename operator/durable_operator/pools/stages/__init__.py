"""The four stages of a pool's plan. Each is a pure function, and uses only earlier ones' results.

1. `observe`: what the pods, their heartbeats and the queues say.
2. `size`: how many pods the autoscaler wants.
3. `roll_out`: how those are divided between the releases, and which pods should go first.
4. `report`: the status and the Events.
"""
