"""Every reason that the operator gives in a condition, a warning, a rollout or an Event.

Users' alerts and scripts match these words, so none may be renamed or removed. The list in
docs/reference.md is generated from this file, and tests/golden/reasons.txt holds the words.
"""

from enum import StrEnum, unique
from typing import Self


@unique
class Reason(StrEnum):
    """Each member is the word that users see, and what it means."""

    meaning: str

    def __new__(cls, word: str, meaning: str = "") -> Self:
        member = str.__new__(cls, word)
        member._value_ = word
        member.meaning = meaning
        return member

    # A pool that works.
    STARTING = "Starting", "The pool's Secret, login and pods are being set up for a new spec."
    IDLE = "Idle", "The pool is Ready, and has no pods because it has no work."
    WAKING = "Waking", "The pool is Ready, and its first pods are starting."
    SERVING = "Serving", "The pool is Ready, and its pods are taking work."

    # A pool or a broker that the operator cannot act on.
    RESTORING = (
        "Restoring",
        "A guarded pool from a backup waits up to a minute for its Deployment to be restored too.",
    )
    INVALID_SPEC = "InvalidSpec", "The operator cannot use a field of the spec, which it names."
    INTERNAL_ERROR = (
        "InternalError",
        "The operator raised an exception on this object, and leaves what is running as it is.",
    )

    # A pool that is not Ready because of its broker.
    BROKER_NOT_FOUND = "BrokerNotFound", "No DurableBroker has the name in spec.broker."
    BROKER_UNREACHABLE = (
        "BrokerUnreachable",
        "The operator cannot reach the broker's store, or cannot read the pool's queues in it.",
    )
    BROKER_AUTH_FAILED = (
        "BrokerAuthFailed",
        "The store refuses a login, or a Secret that the broker names cannot be used.",
    )
    NAMESPACE_NOT_GRANTED = (
        "NamespaceNotGranted",
        "The broker does not grant the pool's engine namespace to its Kubernetes namespace.",
    )
    QUEUE_CONFLICT = "QueueConflict", "Another pool already serves one of this pool's queues."

    # A pool whose Secret, Deployment or pods cannot be made.
    INVALID_POD_TEMPLATE = (
        "InvalidPodTemplate",
        "No pod can be made or started from spec.worker and spec.podTemplate.",
    )
    NAME_CONFLICT = (
        "NameConflict",
        "An object that is not the pool's has the name of its Secret or its Deployment.",
    )
    QUOTA_EXCEEDED = "QuotaExceeded", "A ResourceQuota refuses the pool's pods or other objects."
    WRITE_FAILED = (
        "WriteFailed",
        "The API server refuses the pool's Secret or Deployment for another cause, such as a "
        "webhook.",
    )
    INVALID_SCHEDULE = "InvalidSchedule", "A schedule's cron or time zone cannot be used."

    # A pool whose pods exist, and do not work.
    UNSCHEDULABLE = "Unschedulable", "No node can take a pod."
    IMAGE_PULL_FAILED = "ImagePullFailed", "A container's image cannot be pulled."
    NOT_STARTING = "NotStarting", "A pod has a node, but no container of it has started in time."
    HANDLER_MISSING = "HandlerMissing", "The image lacks a step or a workflow that the pool lists."
    RUNNER_CRASHING = "RunnerCrashing", "A container, or the runner in it, keeps dying."
    NOT_CONSUMING = "NotConsuming", "Pods are running, but write no heartbeat or take no jobs."

    # The condition ScalingLimited.
    WITHIN_LIMITS = "WithinLimits", "Nothing keeps the pool from having the pods that it needs."
    SUSPENDED = "Suspended", "spec.suspend is true, so the pool has no pods."
    QUEUE_PAUSED = "QueuePaused", "One of the pool's queues has been paused in BullMQ."
    MAX_REPLICAS = "MaxReplicas", "Meeting targetWait needs more pods than maxReplicas."
    STARTUP_EXCEEDS_TARGET = (
        "StartupExceedsTarget",
        "Steps were late because a pod takes longer than targetWait to start.",
    )
    LIMIT_REACHED = "LimitReached", "Jobs wait for a limit, so more pods would be idle."
    DOWNSTREAM_SATURATED = (
        "DownstreamSaturated",
        "Something that the steps call is saturated, so more pods only make the steps slower.",
    )
    WAITING_FOR_NODES = "WaitingForNodes", "Some of the pool's pods are waiting for a node."

    # The condition EngineBehind.
    KEEPING_UP = "KeepingUp", "The engine takes results as fast as they come."
    RESULTS_PILING_UP = "ResultsPilingUp", "A result has waited over 10 s for the engine."

    # The condition StepsFailing.
    AS_USUAL = "AsUsual", "No step fails more often than it usually does."
    STEPS_FAILING = (
        "StepsFailing",
        "A step fails far more often than usual or, in a rollout, than on the stable release.",
    )

    # The condition LimitsIgnored.
    INVALID_NAME = "InvalidName", "A name in spec.limits has a character that is not printable."
    UNKNOWN_STEP = "UnknownStep", "An entry of spec.limits lists a step that the pool lacks."
    UNKNOWN_LIMIT = (
        "UnknownLimit",
        "An entry of spec.limits lists no steps, and no step's code has a limit of that name.",
    )
    NOT_DELIVERED = "NotDelivered", "The workers have not received the latest spec.limits."
    IMAGE_TOO_OLD = (
        "ImageTooOld",
        "The image's durable-pools is too old to obey spec.limits, or a rollout's share.",
    )

    # The condition WakeWithIgnored.
    UNKNOWN_POOL = "UnknownPool", "scaling.wakeWith names a pool that its namespace does not have."

    # The condition PodsLost.
    POD_LOST = "PodLost", "A pod's heartbeat has stopped, and another pod is added."
    NODE_LOST = "NodeLost", "A pod does not work, its node is not Ready, and another pod is added."

    # The condition WritesFailing, and a broker's warning.
    STORE_WRITE_FAILED = (
        "StoreWriteFailed",
        "The store keeps refusing something that the operator writes, such as a pool's limits.",
    )

    # The condition OverQuota, of a broker and of its pools.
    OVER_QUOTA = (
        "OverQuota",
        "A namespace uses more of Redis's memory than it may, so its engine can add no task.",
    )

    # The phases of a guarded rollout.
    PROVING = "Proving", "A pod of the candidate is being started, to see that it works."
    JUDGING = "Judging", "The candidate takes its share of the steps, and is being compared."
    PROMOTING = "Promoting", "The pool's pods are being replaced with the candidate's release."
    COMPLETE = "Complete", "The rollout has ended, and its release is now the stable one."
    ROLLED_BACK = "RolledBack", "The candidate was stopped, and the stable release goes on."

    # Why a candidate was rolled back. StepsFailing and the pods' reasons above also apply.
    STEPS_SLOW = "StepsSlow", "A step takes over maxSlowdown times as long on the candidate."
    STEPS_HANGING = (
        "StepsHanging",
        "Steps on the candidate have run far longer than any on the stable release.",
    )
    ABORTED = "Aborted", "Someone ran `kubectl durable rollout abort`."
    UNDONE = "Undone", "Someone ran `kubectl durable rollout undo` after the promotion."
    FIELD_DROPPED = (
        "FieldDropped",
        "Real inputs have a field that the stable release reads and the new one does not.",
    )
    BOTH_FAILING = (
        "BothFailing",
        "A release failed its probation, and the release before it now fails in the same step.",
    )

    # Why a release was promoted. All but the first three raise the condition Unjudged.
    PASSED = "Passed", "The candidate was shown to fail no more than failureTolerance allows."
    PASSED_PROBATION = (
        "PassedProbation",
        "The release was promoted without a verdict, and its first steps were not found bad.",
    )
    STABLE = "Stable", "The spec asks for the stable release, so there is nothing to roll out."
    NO_EVIDENCE = (
        "NoEvidence",
        "The candidate was promoted with too little traffic to judge it.",
    )
    NOTHING_TO_COMPARE = (
        "NothingToCompare",
        "A release was not judged, since the stable one is unknown or shares no step with it.",
    )
    NO_ROOM = "NoRoom", "The candidate was not judged, since both releases cannot run at once."
    STABLE_NOT_WORKING = (
        "StableNotWorking",
        "The candidate was not judged, since no pod of the stable release works.",
    )
    PROMOTED_BY_HAND = "PromotedByHand", "Someone ran `kubectl durable rollout promote`."

    # A pool's Events that belong to no condition.
    READY = "Ready", "An Event: the pool has become Ready."
    SCALED_UP = "ScaledUp", "An Event: the autoscaler has asked for more pods."
    SCALED_DOWN = "ScaledDown", "An Event: the autoscaler has asked for fewer pods."
    ROTATING = "Rotating", "An Event: the pool is being given a new password."
    LIKELY_MISTAKE = (
        "LikelyMistake",
        "An Event: a CPU or memory quantity is valid, but is probably not what was meant.",
    )
    POISON_JOB = "PoisonJob", "An Event: a job was failed because it kept killing its process."

    # A broker's condition Ready. BrokerUnreachable and BrokerAuthFailed above also apply.
    CONNECTED = "Connected", "The broker's store is answering."
    BROKER_UNSUPPORTED = (
        "BrokerUnsupported",
        "The broker's store is of a version or a kind that is not supported.",
    )
    ACL_REFUSED = "AclRefused", "Redis does not let the operator's user make other users."
    WRITES_REFUSED = (
        "WritesRefused",
        "Redis refuses writes: it is full, cannot save to its disk, or has too few replicas.",
    )
    TABLE_MISSING = "TableMissing", "The broker's database has no usable jobs table."
    GRANT_MISSING = "GrantMissing", "The operator's PostgreSQL role lacks a privilege on a table."
    JOBS_HIDDEN = "JobsHidden", "Row-level security or a view hides jobs from the operator's role."

    # A broker's condition Safe, and its warnings.
    NO_WARNINGS = "NoWarnings", "The broker has no warnings."
    UNCHECKED = "Unchecked", "The broker's store has not been reached, so it was not checked."
    EVICTION_POLICY = "EvictionPolicy", "Redis would evict jobs and leases when it is full."
    NO_PERSISTENCE = "NoPersistence", "A restart or a crash of the store could lose queued jobs."
    NO_AUTOVACUUM = "NoAutovacuum", "Autovacuum is off, so the jobs table will grow and slow down."
    DEFAULT_USER_OPEN = "DefaultUserOpen", "Redis's default user is on, and has no password."
    USERS_NOT_PERSISTED = (
        "UsersNotPersisted",
        "Redis has no aclfile or cannot write it, so it forgets its users when it restarts.",
    )
    QUOTAS_OFF = (
        "QuotasOff",
        "Redis has no maxmemory, or cannot be measured, so one namespace can use up its memory.",
    )
    QUEUE_UNSERVED = "QueueUnserved", "Jobs wait in a queue that no pool or other worker serves."
    NAMESPACE_REMADE = (
        "NamespaceRemade",
        "An Event: a self-service namespace was made again, and the old one's keys are left apart.",
    )
    CONFIG_REFUSED = "ConfigRefused", "Redis refuses CONFIG GET, so its settings were not checked."
    NODE_UNREACHABLE = "NodeUnreachable", "Users cannot be written to a replica or a Sentinel."
    NAMESPACE_REFUSED = (
        "NamespaceRefused",
        "The broker has not granted an engine namespace, for its name, its keys or its Redis.",
    )
    KEYS_WITHHELD = (
        "KeysWithheld",
        "A namespace is not given a key or a channel, because it overlaps with another's.",
    )
    ACCESS_DENIED = (
        "AccessDenied",
        "Redis has lately denied a pool's or an engine's user a key, a channel or a command.",
    )
    CANCELLATIONS_UNHEARD = (
        "CancellationsUnheard",
        "The operator cannot listen for the runs that are cancelled while a pool has no pod.",
    )
    OLD_LOGIN_KEPT = (
        "OldLoginKept",
        "An engine's login of an earlier revision still works, until the engine uses the new one.",
    )
    ENGINE_SECRET_NOT_MADE = "EngineSecretNotMade", "An engine's Secret cannot be written."
