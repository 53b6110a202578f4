"""The faults of `scenario.FAULTS`. Each method is given how long the fault should last."""


class Faults:
    def __init__(self, fleet):
        self._fleet, self._loop, self._network = fleet, fleet.loop, fleet.network
        self.has_hit_a_candidate = False

    def cause(self, fault):
        self._fleet.note("FAULT", fault.kind, f"{fault.seconds:g}s")
        self._fleet.has_had_trouble = True
        getattr(self, fault.kind)(fault.seconds)

    def kill_container(self, _):
        if container := self._victim():
            container.pod.container_killed()

    def kill_runner(self, _):
        if (container := self._victim()) and (
            ready := [x for x in container.runners if x.is_ready]
        ):
            self._fleet.draw.choice(ready).die("was killed by SIGKILL", is_loss=True)

    def lose_node(self, _):
        if container := self._victim():
            container.pod.lose_node()

    def lose_two_nodes(self, _):
        """As on spot nodes: the second is the one on which a step of the first runs again."""

        def lose_the_next():
            if run.calls:
                self._fleet.note("FAULT", "lost the node of", run.calls[0].container)
                self.has_hit_a_candidate |= bool(run.calls[0].container.pod.candidate)
                run.calls[0].container.pod.lose_node()
            elif run.result is None and not self._fleet.is_over:
                self._loop.call_later(0.5, lose_the_next)

        if (container := self._victim()) and container.calls():
            run = max((x.runs[0] for x in container.calls()), key=lambda x: x.input.seconds)
            container.pod.lose_node()
            lose_the_next()

    def freeze(self, seconds):
        if container := self._victim():
            container.freeze(seconds)

    def drain(self, _):
        if (container := self._victim()) and not container.pod.is_deleted:
            container.pod.delete()

    def cut_off(self, seconds):
        if container := self._victim():
            container.cut_off(seconds)

    def refuse_calls(self, seconds):
        self._network.refuses_until = max(self._network.refuses_until, self._outage(seconds))

    def hang_calls(self, seconds):
        self._network.hangs_until = max(self._network.hangs_until, self._outage(seconds))

    def lose_replies(self, seconds):
        self._network.loses_replies_until = self._outage(seconds)

    def refuse_results(self, seconds):
        refusing, queue = self._fleet.store.refusing, self._fleet.results_queue
        refusing.add(queue)
        self._loop.call_later(seconds, refusing.discard, queue)
        self._outage(seconds)

    def provider_fails(self, seconds):
        self._fleet.provider_fails_until = self._loop.now + seconds

    def provider_says_wait(self, seconds):
        self._fleet.provider_says_wait_until = self._loop.now + seconds

    def cancel_runs(self, _):
        runs = list(self._fleet.engine.open.values())
        if not self._network.is_down(self._loop.now):
            for run in self._fleet.draw.sample(runs, min(len(runs), 6)):
                self._fleet.engine.cancel(run)

    def _victim(self):
        """A busy one, if any is."""
        containers = self._fleet.cluster.containers()
        if not containers:
            return None
        victim = self._fleet.draw.choice([x for x in containers if x.calls()] or containers)
        self._fleet.note("       on", victim)
        self.has_hit_a_candidate |= bool(victim.pod.candidate)
        return victim

    def _outage(self, seconds):
        """Returns when it ends."""
        now = self._loop.now
        for container in self._fleet.cluster.containers():
            if not container.is_reachable:  # it may come back later than the others do
                container.give_up(now + seconds)
        self._fleet.outages.append((now, now + seconds))
        self._network.troubled_until = max(self._network.troubled_until, now + seconds)
        return now + seconds
