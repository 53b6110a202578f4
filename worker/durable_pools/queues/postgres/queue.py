"""Implements Queue on the adapter's jobs table. Nothing announces a new job, so it polls."""

import math
from collections.abc import Collection, Iterable, Sequence

from durable_pools.queues.adonis import UNRENEWED_PEER_LEASE_MS
from durable_pools.queues.checkpoints import CheckpointRequests
from durable_pools.queues.errors import BrokerRefused, BrokerUnsupported
from durable_pools.queues.jobs import (
    MAX_CLAIM_BYTES,
    Action,
    ClaimRequest,
    ExchangeResult,
    Job,
    LeaseOutcome,
    LimitUpdates,
    Message,
    QueueRequest,
    RenewResult,
    Settlement,
    SweepResult,
)
from durable_pools.queues.lease_tokens import (
    MAX_LENGTH_WITHOUT_INSTANCE,
    LeaseTokens,
    holder_prefix,
    length_suffix,
)
from durable_pools.queues.limits import MAX_WAIT_MS
from durable_pools.queues.options import LeaseOptions
from durable_pools.queues.polling import Poller
from durable_pools.queues.postgres import checkpoints as checkpoint_rows
from durable_pools.queues.postgres import claims as stored
from durable_pools.queues.postgres import fairness
from durable_pools.queues.postgres.claiming import Claiming, as_claims
from durable_pools.queues.postgres.claims import Claim
from durable_pools.queues.postgres.connection import PostgresConnection, Rows, Statement
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.postgres.envelopes import counts_in
from durable_pools.queues.postgres.errors import LockTimedOut, TableUnusable
from durable_pools.queues.postgres.layout import MAX_NAME_LENGTH
from durable_pools.queues.postgres.limits import rows as permit_rows
from durable_pools.queues.postgres.limits.transaction import LimitTransaction, needs_permits
from durable_pools.queues.postgres.locks import (
    LOCK_TIMEOUT_MS,
    LockedClaims,
    LockedSettlements,
    Numbered,
)
from durable_pools.queues.postgres.messages import BeatGate, Ids, add
from durable_pools.queues.postgres.settling import Settling
from durable_pools.queues.postgres.sharing import ConnectionGroup, SharedConnection
from durable_pools.queues.postgres.tables import Tables, look_at_tables, why_unusable
from durable_pools.queues.readings import Holder
from durable_pools.wire.messages import Kind, now_ms

_MAX_SWEPT = 1000  # from each queue in one sweep


class PostgresQueue:
    server = Database.product
    recheck_every = math.inf  # polling finds every job

    def __init__(
        self, connections: ConnectionGroup, queues: Sequence[str], options: LeaseOptions
    ) -> None:
        self.queues = queues
        self.options = options
        self._connections = connections
        # Each connects only once it is used. The second carries only small calls.
        self._connection = SharedConnection(connections, options.timeout)
        self._renewing = SharedConnection(connections, options.timeout)
        self._poller = Poller(options)
        self._beats = BeatGate(self._connection)
        self._tokens = LeaseTokens(options.instance)
        self._ids = Ids()
        self._claiming = Claiming(self._connection, self._tokens, options)
        self.max_stalls = self._claiming.max_stalls
        self.stalled_too_often = self._claiming.stalled_too_often
        self._tables: Tables | None = None
        self._locked = LockedSettlements(self._connection)
        self._locked_claims = LockedClaims(self._connection, options.lease)
        self._sort_errors: list[str] = []  # for the next exchange to report
        self._clock_offset_ms = 0  # how far the server's clock is ahead of ours

    def was_claimed_before(self, job: Job) -> bool:
        return counts_in(job.receipt.decode()) != (0, 0)

    async def check_access(self) -> None:
        self._check_names()
        await self._check_table(self._connection)

    async def send(self, messages: Iterable[Message]) -> None:
        await self._connection.drop_if_dead()
        await self._connection.run([self._add(list(messages))])

    async def exchange(
        self,
        settlements: Sequence[Settlement],
        requests: Sequence[QueueRequest],
        max_jobs: int,
        messages: Sequence[Message] = (),
        updates: LimitUpdates | None = None,
    ) -> ExchangeResult:
        beat = next((each for each in messages if each.kind is Kind.BEAT), None)
        if beat and not await self._beats.is_open(beat.queue):
            messages = [each for each in messages if each.kind is not Kind.BEAT]
        # Only the first settlement of a claim can end it.
        first = {each.job.lease: n for n, each in reversed(list(enumerate(settlements)))}
        numbered: Numbered = {number: settlements[number] for number in reversed(first.values())}
        reply = ExchangeResult([LeaseOutcome.GONE] * len(settlements), [])
        if self.options.fair_by:
            queues = [each.queue for each in requests if isinstance(each, ClaimRequest)]
            reply.unsorted = await self.reorder(queues)
            reply.errors += dict.fromkeys(self._sort_errors)
            self._sort_errors = []
        numbered = await self._locked.leave_out_known(numbered, reply)
        # The limits' rows are locked during their call, so the settlements go in an earlier one.
        asks_limits = updates is not None or any(map(needs_permits, requests))
        plain_claims = () if asks_limits else as_claims(requests)
        try:
            await self._exchange(numbered, plain_claims, max_jobs, messages, reply)
        except _NothingDone:
            await self._exchange_piece_by_piece(numbered, plain_claims, max_jobs, messages, reply)
        if asks_limits:
            requests = () if LeaseOutcome.REFUSED in reply.outcomes else requests
            await self._claim_under_limits(requests, max_jobs, updates or LimitUpdates(), reply)
        if reply.jobs:
            self._poller.found_jobs()
        if reply.now_ms:
            self._clock_offset_ms = reply.now_ms - now_ms()
        reply.now_ms = now_ms() + self._clock_offset_ms
        return reply

    async def reorder(self, queues: Collection[str]) -> Collection[str]:
        unsorted, errors = await fairness.reorder(self._connection, self.options.fair_by, queues)
        self._sort_errors += errors
        return unsorted

    async def renew(
        self, jobs: Sequence[Job], checkpoints: CheckpointRequests | None = None
    ) -> RenewResult:
        reply = await self._renew(jobs)
        if checkpoints:
            await checkpoint_rows.carry_out(self._renewing, checkpoints, jobs, reply)
        return reply

    async def _renew(self, jobs: Sequence[Job]) -> RenewResult:
        if not (jobs or self._claiming.arriving):
            await self._connections.reserve(self._renewing, self._connection)
            return RenewResult([])
        statements = [stored.renewal([*jobs, *self._claiming.arriving])]
        statements += permit_rows.renewal(self.options.limit_scope, jobs, self.options.lease_ms)
        rows, *_ = await self._renewing.run(statements)
        outcomes = [LeaseOutcome(outcome) for _, outcome in sorted(rows)[: len(jobs)]]
        if LeaseOutcome.GONE in outcomes:
            await self._check_table(self._renewing)
        return RenewResult(outcomes)

    async def sweep(self) -> SweepResult:
        """A job that has stalled too often stays active, under our lease, so that we can fail it.

        If it were pending, a Node worker could take it, and would later drop it with no result.
        """
        # This call must come first: it is the one that can tell that the server has stood still.
        forget = Statement("forget_failed", {"queues": list(self.queues)})
        claims = await self._find_claims(
            "", _MAX_SWEPT, forget, checkpoint_rows.expiry(self.queues)
        )
        await self._check_table(self._connection)
        errors = await fairness.forget_closed_rounds(self._connection, self.options.fair_by)
        taken: dict[Claim, str | None] = {}  # each with our new lease, if it is doomed
        doomed: dict[str, Job] = {}
        for claim in await self._locked_claims.leave_out(claims):
            if claim.stalls < self.max_stalls:
                taken[claim] = None
            elif sum(job.size for job in doomed.values()) < MAX_CLAIM_BYTES:  # or next sweep
                lease = f"{self._tokens.next_call_prefix()}0{length_suffix(self.options.lease_ms)}"
                taken[claim] = lease
                fields = claim.queue, claim.id, lease, claim.size, now_ms(), claim.tail(0, 1)
                doomed[lease] = self._claiming.job(*fields)
                doomed[lease].doomed = self.stalled_too_often
        if not taken:
            return SweepResult(errors=errors)
        tails = [claim.tail(0, 1) for claim in taken]
        (rows,) = await self._connection.run([stored.take_back([*taken], tails, [*taken.values()])])
        jobs = await self._claiming.with_data([doomed[lease] for (lease,) in rows if lease])
        return SweepResult(rows.count((None,)), jobs, errors)

    async def release_unknown(self, held: Iterable[Job]) -> int:
        known = {job.lease.decode() for job in held}
        claims = await self._find_claims(self._tokens.prefix)
        return await self._requeue([each for each in claims if each.token not in known], 1, 0)

    async def requeue_jobs_of(self, holder: Holder, remark: bytes = b"") -> int:
        return await self._requeue(await self._find_claims(holder_prefix(holder)), 0, 1, remark)

    async def wait(self, queues: Sequence[str]) -> Collection[str]:
        if not await self._poller.is_time():
            return ()
        rows = await self._renewing.fetch("look", queues=list(queues))
        return [queue for queue, is_pending, due, _ in rows if is_pending or due is not None]

    async def interrupt_wait(self) -> None:
        self._poller.interrupt()

    async def return_wakeups(self, queues: Iterable[str]) -> None:
        """Polling takes nothing from other workers."""

    async def close(self) -> None:
        await self._connection.close()
        await self._renewing.close()

    async def _check_table(self, connection: PostgresConnection) -> None:
        """Row-level security can be switched on at any time, and then hides jobs with no error.

        So this is also called at each sweep, and before a job is taken to be gone.
        """
        self._tables = tables = await look_at_tables(connection)
        if problem := await why_unusable(connection, tables, self.queues):
            raise TableUnusable(f"in PostgreSQL at {connection.database}, {problem}")

    async def _exchange(
        self,
        settlements: Numbered,
        claims: Sequence[ClaimRequest],
        max_jobs: int,
        messages: Sequence[Message],
        reply: ExchangeResult,
    ) -> None:
        """Adds what it does to `reply`. Raises _NothingDone if the server refuses any of it."""
        others = [self._add(messages)] if messages else []
        others += self._claiming.statements(claims, max_jobs)
        lock_timeout_ms = LOCK_TIMEOUT_MS if settlements else 0
        while True:
            settling = await self._settling(settlements)
            try:
                statements = settling.statements + others
                results = await self._connection.run(statements, lock_timeout_ms=lock_timeout_ms)
                break
            except BrokerRefused as refusal:
                raise _NothingDone(refusal) from None
            except LockTimedOut:
                free = await self._locked.leave_out(settlements, reply)
                if len(free) == len(settlements):  # the lock is on the whole table, so we must wait
                    lock_timeout_ms = 0
                settlements = free
        done = settling.done(results)
        for number in done:
            reply.outcomes[number] = LeaseOutcome.DONE
        await self._claiming.read(results, claims, max_jobs, reply)
        if len(done) < len(settlements):
            await self._settle_late({n: s for n, s in settlements.items() if n not in done}, reply)

    async def _exchange_piece_by_piece(
        self,
        settlements: Numbered,
        claims: Sequence[ClaimRequest],
        max_jobs: int,
        messages: Sequence[Message],
        reply: ExchangeResult,
    ) -> None:
        """One error undoes a whole call. This finds the pieces at fault, and does the others."""
        errors = {}
        try:
            await self._exchange({}, [], 0, messages, reply)
        except _NothingDone as error:
            errors[messages[0].queue if messages else self.queues[0]] = error
        for number, each in settlements.items():
            try:
                await self._exchange({number: each}, [], 0, [], reply)
            except _NothingDone as error:
                reply.outcomes[number] = LeaseOutcome.REFUSED
                errors[(each.message or each.job).queue] = error
        # A job whose settlement was refused still holds its slot, so there is no room for more.
        for claim in () if LeaseOutcome.REFUSED in reply.outcomes else claims:
            try:
                await self._exchange({}, [claim], max_jobs - len(reply.jobs), [], reply)
            except _NothingDone as error:
                reply.empty[claim.queue], errors[claim.queue] = math.inf, error
        reply.errors += (f"{queue} {error}" for queue, error in errors.items())

    async def _claim_under_limits(
        self,
        requests: Sequence[QueueRequest],
        max_jobs: int,
        updates: LimitUpdates,
        reply: ExchangeResult,
    ) -> None:
        limits = LimitTransaction(self.options, requests, max_jobs, updates)

        def decide(found: list[Rows]) -> list[Statement]:
            return limits.decide(found) + self._claiming.statements(limits.allowed, max_jobs)

        try:
            results = await self._connection.read_then_write(limits.reads(), decide)
        except BrokerRefused as refusal:  # claim only from the queues that have no limits
            reply.errors.append(f"{self.options.limit_scope} {refusal}")
            reply.updates_refused = True
            reply.limited = {x.queue: MAX_WAIT_MS / 1000 for x in requests if needs_permits(x)}
            others = as_claims([each for each in requests if not needs_permits(each)])
            await self._exchange_piece_by_piece({}, others, max_jobs, [], reply)
        else:
            await self._claiming.read(results, limits.allowed, max_jobs, reply)
            limits.report(reply)

    async def _settle_late(self, missed: Numbered, reply: ExchangeResult) -> None:
        """These leases had run out. Those that can be taken again are settled after all."""
        (rows,) = await self._connection.run([stored.renewal([s.job for s in missed.values()])])
        outcomes = {
            n: LeaseOutcome(word) for n, (_, word) in zip(missed, sorted(rows), strict=True)
        }
        if LeaseOutcome.GONE in outcomes.values():
            await self._check_table(self._connection)
        settling = await self._settling(
            {
                number: each
                for number, each in missed.items()
                if outcomes[number] is LeaseOutcome.DONE
            }
        )
        done = settling.done(await self._connection.run(settling.statements))
        for number, outcome in outcomes.items():
            is_lost_again = outcome is LeaseOutcome.DONE and number not in done
            reply.outcomes[number] = LeaseOutcome.TAKEN if is_lost_again else outcome

    async def _settling(self, settlements: Numbered) -> Settling:
        explains = False
        if any(each.action is Action.FAIL for each in settlements.values()):
            self._tables = self._tables or await look_at_tables(self._connection)
            explains = {"error", "finished_at"} <= {*self._tables.jobs.columns}
        return Settling(settlements, self._ids, explains)

    async def _find_claims(
        self, holder: str, max_rows: int | None = None, *besides: Statement
    ) -> list[Claim]:
        """The claims whose tokens start with `holder` or, if it is empty, that have run out."""
        await self._connection.connect()  # first, so that connecting does not count as a delay
        values = {
            "queues": list(self.queues),
            "holder": holder,
            "max_rows": max_rows,
            "peer_ms": self.options.peer_stall_threshold_ms or UNRENEWED_PEER_LEASE_MS,
            "latest": now_ms() + self._clock_offset_ms + self.options.max_sweep_delay_ms,
        }
        rows, *_, [(now,)] = await self._connection.run(
            [Statement("find_claims", values), *besides, Statement("now")]
        )
        self._clock_offset_ms = now - now_ms()
        return [Claim(*row) for row in rows]

    async def _requeue(
        self, claims: Sequence[Claim], more_attempts: int, more_stalls: int, remark: bytes = b""
    ) -> int:
        if not claims:
            return 0
        tails = [each.tail(more_attempts, more_stalls, remark) for each in claims]
        take_back = stored.take_back(claims, tails, [None] * len(tails))
        leases = [each.token for each in claims]
        scope = self.options.limit_scope
        of_permits = permit_rows.ending(scope, leases, may_have_started=more_stalls > 0)
        rows, *_ = await self._connection.run([take_back, *of_permits])
        return len(rows)

    def _add(self, messages: Sequence[Message]) -> Statement:
        return add(messages, [self._ids.next() for _ in messages])

    def _check_names(self) -> None:
        room = MAX_NAME_LENGTH - MAX_LENGTH_WITHOUT_INSTANCE
        too_long = [queue for queue in self.queues if len(queue) > MAX_NAME_LENGTH]
        if too_long or len(self.options.instance) > room:
            raise BrokerUnsupported(
                f"{[*too_long, self.options.instance][0]} is too long for the jobs table, where a "
                f"queue's name has {MAX_NAME_LENGTH} characters and an instance id has {room}"
            )


class _NothingDone(Exception):
    """The server refused a statement, and so undid the whole call."""
