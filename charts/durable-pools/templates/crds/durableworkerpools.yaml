{{- if .Values.crds.install }}
# Generated from operator/durable_operator/api by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: durableworkerpools.durablepools.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: durablepools.dev
  scope: Namespaced
  names:
    kind: DurableWorkerPool
    plural: durableworkerpools
    singular: durableworkerpool
    shortNames:
    - dwp
    categories:
    - durable
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.ready
    - name: Waiting
      type: integer
      jsonPath: .status.waiting
    - name: Oldest
      type: string
      jsonPath: .status.oldest
    - name: Active
      type: integer
      jsonPath: .status.active
    - name: Reason
      type: string
      jsonPath: .status.reason
    - name: Draining
      type: integer
      jsonPath: .status.drainingReplicas
      priority: 1
    - name: Wait
      type: string
      jsonPath: .status.observedWait
      priority: 1
    - name: Why
      type: string
      jsonPath: .status.scalingReason
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: Python workers for some of an engine's steps, scaled from zero by the work that is
          waiting.
        required:
        - spec
        x-kubernetes-validations:
        - rule: self.metadata.name.size() <= 63
          message: metadata.name may have at most 63 characters, because it is used as a label
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              steps:
                items:
                  maxLength: 200
                  type: string
                  x-kubernetes-validations:
                  - message: may not be empty, or contain white space or any of * ? [ ] \ @ ,
                    rule: self.matches(r'^[^\p{Z}\p{C}*?\[\]\\@,]+$')
                maxItems: 200
                type: array
                x-kubernetes-list-type: set
                description: The step names that these pods serve.
              workflows:
                items:
                  maxLength: 200
                  type: string
                  x-kubernetes-validations:
                  - message: may not be empty, or contain white space or any of * ? [ ] \ @ ,
                    rule: self.matches(r'^[^\p{Z}\p{C}*?\[\]\\@,]+$')
                maxItems: 200
                type: array
                x-kubernetes-list-type: set
                description: The Python workflows that these pods replay.
              capabilities:
                items:
                  maxLength: 100
                  type: string
                  x-kubernetes-validations:
                  - message: may not be empty, or contain white space or a comma
                    rule: self.matches(r'^[^\p{Z}\p{C},]+$')
                maxItems: 32
                type: array
                x-kubernetes-list-type: set
                description: Words that a step's `requires` may ask for, such as gpu. They add to those
                  in the code.
              broker:
                default: default
                description: The DurableBroker that holds the queues.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              namespace:
                default: default
                description: The engine's namespace. The broker must grant it to this Kubernetes namespace.
                maxLength: 63
                type: string
                x-kubernetes-validations:
                - message: must be lower-case letters and digits, with single hyphens between
                  rule: self.matches(r'^[a-z0-9]+(-[a-z0-9]+)*$')
                - message: 'may not have the word tasks or tenant-events: its keys would be another namespace''s'
                  rule: '!self.matches(r''(^|-)(tasks|tenant-events)(-|$)'')'
              partition:
                maxLength: 100
                type: string
                x-kubernetes-validations:
                - message: 'may not be empty, or contain white space or any of * ? [ ] \ @ , :'
                  rule: self.matches(r'^[^\p{Z}\p{C}*?\[\]\\@,:]+$')
                description: The partition to serve. A partition routes work, and is not an isolation
                  boundary.
              concurrency:
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be adaptive, or a number from 1 to 10000 without quotes
                  rule: 'type(self) == string ? self == ''adaptive'' : self >= 1 && self <= 10000'
                description: 'Steps at once for each name in each pod: a number, or adaptive. Unset, it
                  is what the app''s Worker asks for, which by default is 1.'
              adaptive:
                properties:
                  min:
                    default: 1
                    description: The lowest that a pod's concurrency may fall.
                    maximum: 10000
                    minimum: 1
                    type: integer
                  max:
                    default: 32
                    description: The highest that a pod's concurrency may rise.
                    maximum: 10000
                    minimum: 1
                    type: integer
                  start:
                    maximum: 10000
                    minimum: 1
                    type: integer
                    description: The concurrency of a new pod. Unset, it is min.
                  ramCeilingPct:
                    default: 85
                    description: The percentage of the container's memory limit at which concurrency is
                      cut.
                    maximum: 100
                    minimum: 1
                    type: integer
                  cpuCeilingPct:
                    maximum: 100
                    minimum: 1
                    type: integer
                    description: The percentage of the container's CPU at which concurrency is lowered.
                      Unset, CPU use is ignored.
                  tickMs:
                    default: 2000
                    description: Milliseconds between decisions.
                    maximum: 600000
                    minimum: 100
                    type: integer
                type: object
                x-kubernetes-validations:
                - fieldPath: .min
                  message: may not be above max
                  rule: self.min <= self.max
                - fieldPath: .start
                  message: must be from min to max
                  rule: '!has(self.start) || (self.min <= self.start && self.start <= self.max)'
                description: The range of adaptive concurrency, and the memory and CPU use at which it
                  is lowered.
              maxInFlightPerPod:
                maximum: 100000
                minimum: 1
                type: integer
                description: A cap on the steps in one pod, across all of its names.
              limits:
                items:
                  properties:
                    name:
                      description: Every pool of the engine namespace that uses this name shares the limit.
                      maxLength: 100
                      type: string
                      x-kubernetes-validations:
                      - message: may not be empty, or contain white space or any of * ? [ ] \ @ ,
                        rule: self.matches(r'^[^\p{Z}\p{C}*?\[\]\\@,]+$')
                    steps:
                      items:
                        maxLength: 200
                        type: string
                        x-kubernetes-validations:
                        - message: may not be empty, or contain white space or any of * ? [ ] \ @ ,
                          rule: self.matches(r'^[^\p{Z}\p{C}*?\[\]\\@,]+$')
                      maxItems: 200
                      type: array
                      x-kubernetes-list-type: set
                      description: Steps that get the limit, besides those that have it in their code.
                    concurrency:
                      maximum: 100000
                      minimum: 1
                      type: integer
                      description: The most of its steps that run at once. Unset, it is the code's.
                    rate:
                      maxLength: 16
                      type: string
                      x-kubernetes-validations:
                      - message: must be a whole number from 1 to 999999999, a slash, and s, m or h, as
                          in 20/s or 500/m
                        rule: self.matches(r'^[1-9][0-9]{0,8}/[smh]$')
                      description: The most starts and charges in any window, such as 500/m. Unset, it
                        is the code's.
                  required:
                  - name
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                description: Limits across all pods. They override or add to the code's. A change replaces
                  no pod.
              allowStartRuns:
                default: false
                description: Lets the steps start runs and ask about them, through durable_pools.client.Client.
                type: boolean
              suspend:
                default: false
                description: True drains the pool to no pods. Work waits in its queues.
                type: boolean
              worker:
                properties:
                  image:
                    description: An image with your steps and the durable-pools command.
                    maxLength: 1000
                    type: string
                    x-kubernetes-validations:
                    - message: must be an image name, with no white space
                      rule: self.matches(r'^\S+$')
                  app:
                    maxLength: 300
                    type: string
                    x-kubernetes-validations:
                    - message: must be module:attribute, such as payments.steps:worker
                      rule: self.matches(r'^[\pL_][\pL\pN_.]*:[\pL_][\pL\pN_.]*$')
                    description: The Worker to serve, as module:attribute. Unset, it is the image's own
                      DURABLE_APP.
                  processes:
                    default: 1
                    description: Runner processes in each pod. More than one helps only steps that hold
                      the GIL.
                    maximum: 64
                    minimum: 1
                    type: integer
                  maxStepsPerRunner:
                    maximum: 1000000000
                    minimum: 1
                    type: integer
                    description: 'A runner is replaced after this many steps, for libraries that leak.
                      Unset: never.'
                  eventLoop:
                    enum:
                    - auto
                    - uvloop
                    - asyncio
                    type: string
                    description: 'The loop for async steps. auto is uvloop, or asyncio for an app that
                      has imported nest_asyncio or applied gevent''s patches. Unset: auto.'
                  startupTimeout:
                    default: 5m
                    description: How long the app's import and lifespan may take.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in ms, s, m or h, such as 30s or 1h30m (a day is 24h)
                      rule: self.matches(r'^(?:([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$')
                    - message: must be from 1s to 24h
                      rule: '!self.matches(r''^(?:([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$'') ||
                        (duration(self) >= duration(''1s'') && duration(self) <= duration(''24h''))'
                  drainTimeout:
                    default: 1h
                    description: How long a pod that is being removed may go on with its steps before
                      it hands them back.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in ms, s, m or h, such as 30s or 1h30m (a day is 24h)
                      rule: self.matches(r'^(?:([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$')
                    - message: must be from 0s to 720h
                      rule: '!self.matches(r''^(?:([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$'') ||
                        (duration(self) >= duration(''0s'') && duration(self) <= duration(''720h''))'
                  leaseDuration:
                    default: 30s
                    description: How long a pod that has gone silent keeps its jobs, before other pods
                      may take them.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in ms, s, m or h, such as 30s or 1h30m (a day is 24h)
                      rule: self.matches(r'^(?:([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$')
                    - message: must be from 1s to 24h
                      rule: '!self.matches(r''^(?:([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$'') ||
                        (duration(self) >= duration(''1s'') && duration(self) <= duration(''24h''))'
                  maxStalls:
                    maximum: 1000
                    minimum: 0
                    type: integer
                    description: 'How often a job is rerun after its process dies. Unset: 3.'
                  maxRetryAfter:
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in ms, s, m or h, such as 30s or 1h30m (a day is 24h)
                      rule: self.matches(r'^(?:([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$')
                    - message: must be from 0s to 720h
                      rule: '!self.matches(r''^(?:([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$'') ||
                        (duration(self) >= duration(''0s'') && duration(self) <= duration(''720h''))'
                    description: 'The longest total delay that RetryAfter may give one step. After that,
                      the step fails. Unset: 1h.'
                  pollIntervalMs:
                    maximum: 60000
                    minimum: 1
                    type: integer
                    description: 'On adonis-queue, the time between polls. Unset: 200.'
                  idleBackoffMax:
                    maximum: 1000
                    minimum: 1
                    type: integer
                    description: 'On adonis-queue, the poll interval doubles while the queues are empty,
                      up to this multiple of itself. Unset: 4.'
                  peerStallThreshold:
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in ms, s, m or h, such as 30s or 1h30m (a day is 24h)
                      rule: self.matches(r'^(?:([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$')
                    - message: must be from 1s to 720h
                      rule: '!self.matches(r''^(?:([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$'') ||
                        (duration(self) >= duration(''1s'') && duration(self) <= duration(''720h''))'
                    description: On adonis-queue, the stalledThresholdMs of Node workers on the same queues.
                      Unset, their jobs are left alone for 2m on adapter 0.9 and for 30m on 0.6.
                  maxFailureRecords:
                    maximum: 5000
                    minimum: 0
                    type: integer
                    description: 'How many records of failures the pool keeps. They hold steps'' inputs.
                      0 keeps none. Unset: 500.'
                  maxFailureBytes:
                    maximum: 268435456
                    minimum: 1048576
                    type: integer
                    description: 'The size of all those records together. One may take a quarter of it.
                      Unset: 4194304.'
                  maxFailureAge:
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in ms, s, m or h, such as 30s or 1h30m (a day is 24h)
                      rule: self.matches(r'^(?:([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$')
                    - message: must be from 1s to 720h
                      rule: '!self.matches(r''^(?:([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$'') ||
                        (duration(self) >= duration(''1s'') && duration(self) <= duration(''720h''))'
                    description: 'How long each of those records is kept. Unset: 168h.'
                  resources:
                    properties:
                      requests:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        type: object
                        description: CPU and memory requests. One that has no request and no limit gets
                          100m or 128Mi.
                      limits:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        type: object
                        description: 'CPU and memory limits. With adaptive concurrency, set memory: ramCeilingPct
                          refers to it.'
                    type: object
                    default: {}
                    description: The worker container's requests and limits.
                  env:
                    items:
                      properties:
                        name:
                          description: The variable's name.
                          minLength: 1
                          type: string
                        value:
                          type: string
                          description: Its value.
                        valueFrom:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          description: Where its value comes from, as in a container.
                      required:
                      - name
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                    description: More variables for the worker container.
                  envFrom:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                    description: Secrets and ConfigMaps to take variables from, as in a container.
                required:
                - image
                type: object
                description: The worker container.
              podTemplate:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: 'Merged into the pod template last, containers by name: GPUs, volumes, sidecars.'
              scaling:
                properties:
                  minReplicas:
                    default: 0
                    description: The fewest pods. Set it equal to maxReplicas for a fixed number.
                    maximum: 10000
                    minimum: 0
                    type: integer
                  maxReplicas:
                    default: 10
                    description: The most pods, not counting those that are draining or lost.
                    maximum: 10000
                    minimum: 1
                    type: integer
                  targetWait:
                    default: 10s
                    description: 'The aim: 95% of steps start within this.'
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in ms, s, m or h, such as 30s or 1h30m (a day is 24h)
                      rule: self.matches(r'^(?:([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$')
                    - message: must be from 100ms to 24h
                      rule: '!self.matches(r''^(?:([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$'') ||
                        (duration(self) >= duration(''100ms'') && duration(self) <= duration(''24h''))'
                  idleTimeout:
                    default: 60s
                    description: How long the pool must be quiet before its last pod goes. With auto,
                      the pool decides, from the gaps in its traffic and its start-up time.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in ms, s, m or h, such as 30s or 1h30m (a day is 24h),
                        or auto
                      rule: self.matches(r'^(?:([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$') || self
                        == 'auto'
                    - message: must be from 0s to 720h, or auto
                      rule: '!self.matches(r''^(?:([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$'') ||
                        (duration(self) >= duration(''0s'') && duration(self) <= duration(''720h''))'
                  detectSaturation:
                    default: true
                    description: Stop adding pods when that only makes the steps slower.
                    type: boolean
                  schedules:
                    items:
                      properties:
                        cron:
                          description: When the window opens, as five cron fields.
                          maxLength: 200
                          type: string
                          x-kubernetes-validations:
                          - message: must have five fields (minute, hour, day of month, month and day
                              of week), such as 0 9 * * MON-FRI
                            rule: self.matches(r'^\s*\S+(\s+\S+){4}\s*$')
                        timeZone:
                          default: UTC
                          description: The IANA time zone in which cron is read, such as Europe/Lisbon.
                          maxLength: 64
                          type: string
                        duration:
                          description: How long the window stays open, in elapsed time.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration in ms, s, m or h, such as 30s or 1h30m (a day
                              is 24h)
                            rule: self.matches(r'^(?:([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$')
                          - message: must be from 1s to 744h
                            rule: '!self.matches(r''^(?:([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$'')
                              || (duration(self) >= duration(''1s'') && duration(self) <= duration(''744h''))'
                        minReplicas:
                          description: The fewest pods while it is open. They are asked for early, so
                            as to be ready.
                          maximum: 10000
                          minimum: 0
                          type: integer
                      required:
                      - cron
                      - duration
                      - minReplicas
                      type: object
                    maxItems: 20
                    type: array
                    description: Windows with a higher minReplicas, for peaks that are known beforehand.
                  wakeWith:
                    items:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    maxItems: 20
                    type: array
                    x-kubernetes-list-type: set
                    description: Pools in the same Kubernetes namespace. This pool keeps a pod while one
                      of them has work.
                type: object
                x-kubernetes-validations:
                - fieldPath: .minReplicas
                  message: may not be above maxReplicas
                  rule: self.minReplicas <= self.maxReplicas
                - fieldPath: .schedules
                  message: no schedule's minReplicas may be above maxReplicas
                  rule: '!has(self.schedules) || self.schedules.all(s, s.minReplicas <= self.maxReplicas)'
                default:
                  minReplicas: 0
                  maxReplicas: 10
                  targetWait: 10s
                  idleTimeout: 60s
                  detectSaturation: true
                description: How many pods to run.
              rollout:
                properties:
                  strategy:
                    default: Guarded
                    description: Guarded first tries the new release on a share of the steps, and keeps
                      the stable release if the new one is worse. Rolling replaces the pods at once.
                    enum:
                    - Rolling
                    - Guarded
                    type: string
                  share:
                    default: 10%
                    description: The share of the steps that the new release takes while it is judged.
                    maxLength: 16
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a whole percentage from 1% to 50%, such as 10%
                      rule: type(self) == string && self.matches('^([1-9]|[1-4][0-9]|50)%$')
                  retryOnStable:
                    default: false
                    description: A step that fails on the new release is run a second time, on the stable
                      one.
                    type: boolean
                  failureTolerance:
                    default: 1%
                    description: How many more of its steps the new release may fail than the stable one
                      does. A lower tolerance takes more steps to judge.
                    maxLength: 16
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a percentage from 0% to 50%, such as 1% or 0.25%
                      rule: type(self) == string && self.matches('^([1-4]?[0-9]([.][0-9]{1,2})?|50)%$')
                  maxSlowdown:
                    default: 2
                    description: The new release is rolled back if its steps take over this many times
                      as long.
                    maximum: 1000
                    minimum: 1.1
                    type: number
                  minJudgingTime:
                    default: 1m
                    description: A new release is judged for at least this long, however good it looks.
                      A sleeping pool waits for this only if it is over a minute.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in ms, s, m or h, such as 30s or 1h30m (a day is 24h)
                      rule: self.matches(r'^(?:([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$')
                    - message: must be from 0s to 720h
                      rule: '!self.matches(r''^(?:([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$'') ||
                        (duration(self) >= duration(''0s'') && duration(self) <= duration(''720h''))'
                  maxJudgingTime:
                    default: 10m
                    description: After this long, a new release that has not been found bad is promoted,
                      even with no evidence. If it is shorter than minJudgingTime, it wins.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in ms, s, m or h, such as 30s or 1h30m (a day is 24h)
                      rule: self.matches(r'^(?:([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$')
                    - message: must be from 0s to 720h
                      rule: '!self.matches(r''^(?:([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$'') ||
                        (duration(self) >= duration(''0s'') && duration(self) <= duration(''720h''))'
                  probationTime:
                    default: 5m
                    description: How long a release that was promoted with too little evidence is watched,
                      from its first success. With 0s there is no probation, and a quiet pool waits for
                      maxJudgingTime.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in ms, s, m or h, such as 30s or 1h30m (a day is 24h)
                      rule: self.matches(r'^(?:([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$')
                    - message: must be from 0s to 24h
                      rule: '!self.matches(r''^(?:([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$'') ||
                        (duration(self) >= duration(''0s'') && duration(self) <= duration(''24h''))'
                  maxSurge:
                    maxLength: 16
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number of pods without quotes, or a percentage such as 25%
                      rule: 'type(self) == string ? self.matches(''^(100|[1-9]?[0-9])%$'') : self >= 0
                        && self <= 10000'
                    description: 'How many more pods than are wanted may exist during a rollout. Unset:
                      25%.'
                  maxUnavailable:
                    maxLength: 16
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number of pods without quotes, or a percentage such as 25%
                      rule: 'type(self) == string ? self.matches(''^(100|[1-9]?[0-9])%$'') : self >= 0
                        && self <= 10000'
                    description: 'How many of the wanted pods may be missing during a rollout. Unset:
                      25% while pods are replaced, and none while a new release is judged.'
                type: object
                x-kubernetes-validations:
                - fieldPath: .maxUnavailable
                  message: may not be 0 when maxSurge is, or no pod could ever be replaced
                  rule: '!(has(self.maxSurge) && string(self.maxSurge) in [''0'', ''0%''] && has(self.maxUnavailable)
                    && string(self.maxUnavailable) in [''0'', ''0%''])'
                default:
                  strategy: Guarded
                  share: 10%
                  retryOnStable: false
                  failureTolerance: 1%
                  maxSlowdown: 2.0
                  minJudgingTime: 1m
                  maxJudgingTime: 10m
                  probationTime: 5m
                description: How a change to the pods is made.
            required:
            - worker
            type: object
            x-kubernetes-validations:
            - fieldPath: .steps
              message: name at least one step, or one workflow under workflows
              rule: (has(self.steps) && size(self.steps) > 0) || (has(self.workflows) && size(self.workflows)
                > 0)
            - fieldPath: .adaptive
              message: 'applies only with concurrency: adaptive'
              rule: '!has(self.adaptive) || (has(self.concurrency) && type(self.concurrency) == string)'
            description: What is wanted.
          status:
            properties:
              observedGeneration:
                default: -1
                description: The generation of the spec that this describes.
                type: integer
              conditions:
                items:
                  properties:
                    type:
                      description: What the condition is about.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: The cause, as one word from the list of reasons.
                      type: string
                    message:
                      description: The cause and the fix, in sentences.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that it describes.
                      type: integer
                    lastTransitionTime:
                      description: When its status last changed.
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
                description: Ready, and one for each kind of warning.
              reason:
                type: string
                description: The reason that most needs attention, from the conditions.
              replicas:
                type: integer
                description: The pods wanted.
              readyReplicas:
                type: integer
                description: The pods that are taking work.
              drainingReplicas:
                type: integer
                description: The pods that are finishing their last steps.
              ready:
                type: string
                description: readyReplicas/replicas.
              waiting:
                type: integer
                description: Jobs that could start now, in all queues. Absent while the broker cannot
                  be read.
              active:
                type: integer
                description: Jobs that some worker holds, in all queues.
              oldest:
                type: string
                description: How long the oldest waiting job has waited.
              observedWait:
                type: string
                description: 95% of recent steps started within this.
              scalingReason:
                type: string
                description: Why the pool has this many pods.
              autoscaler:
                properties:
                  rule:
                    description: The rule that the pool follows.
                    type: string
                  why:
                    description: Why it follows that rule.
                    type: string
                  asOf:
                    type: string
                    description: When the two periods end. It is not updated while the pool has no pods.
                  lastHour:
                    properties:
                      steps:
                        description: The steps that started.
                        type: integer
                      onTimePercent:
                        type: number
                        description: The share of them that started within targetWait.
                      podHours:
                        description: The pods' time, including the time spent starting and draining.
                        type: number
                      workHours:
                        description: The time that the steps would have taken on pods that were always
                          full.
                        type: number
                    required:
                    - steps
                    - podHours
                    - workHours
                    type: object
                    description: The hour up to asOf.
                  lastDay:
                    properties:
                      steps:
                        description: The steps that started.
                        type: integer
                      onTimePercent:
                        type: number
                        description: The share of them that started within targetWait.
                      podHours:
                        description: The pods' time, including the time spent starting and draining.
                        type: number
                      workHours:
                        description: The time that the steps would have taken on pods that were always
                          full.
                        type: number
                    required:
                    - steps
                    - podHours
                    - workHours
                    type: object
                    description: The day up to asOf.
                  learned:
                    type: string
                    description: What the pool has learned, encoded for the next leader.
                required:
                - rule
                - why
                type: object
                description: The rule that sizes the pool, and how well it has done.
              profile:
                properties:
                  revision:
                    description: The release whose pods were measured. The next release's first pod begins
                      a new profile.
                    type: string
                  since:
                    description: When that release was first measured. The peaks are of the time since.
                    type: string
                  asOf:
                    description: When it was last measured. It is not updated while the pool has no pods.
                    type: string
                  stepsSince:
                    description: When the period of steps begins. It has the last 15 to 30 minutes of
                      workingSeconds.
                    type: string
                  workingSeconds:
                    description: For how much of that period the pool had a working pod.
                    type: integer
                  steps:
                    description: The 50 busiest steps in that period, the busiest first.
                    items:
                      properties:
                        name:
                          description: The step or workflow.
                          type: string
                        finished:
                          description: How many ended, without those whose runs were cancelled.
                          type: integer
                        failed:
                          description: How many of those failed.
                          type: integer
                        perSecond:
                          description: finished, divided by workingSeconds.
                          type: number
                        waitP95Seconds:
                          type: number
                          description: 95% of those that started had waited no longer. It is estimated
                            from a histogram.
                        durationP95Seconds:
                          type: number
                          description: 95% of those that ended took no longer. It is estimated from a
                            histogram.
                      required:
                      - name
                      - finished
                      - failed
                      - perSecond
                      type: object
                    type: array
                  start:
                    properties:
                      pods:
                        description: How many starts these are the means of.
                        type: integer
                      schedulingSeconds:
                        type: number
                        description: From a pod's creation until it had a node. Kubernetes gives whole
                          seconds.
                      imageSeconds:
                        type: number
                        description: 'From then until its container ran: the pull, the sandbox, volumes
                          and init containers.'
                      workerSeconds:
                        type: number
                        description: From then until its first heartbeat, without the app's import and
                          lifespan.
                      importSeconds:
                        type: number
                        description: The import of the app.
                      lifespanSeconds:
                        type: number
                        description: Entering the app's lifespan.
                    required:
                    - pods
                    type: object
                    description: The parts of a start, as means over the newest 10 pods.
                  memory:
                    properties:
                      peakMib:
                        type: integer
                        description: The most that one worker container has used.
                      requestMib:
                        type: integer
                        description: The request of the newest pod's worker container.
                      limitMib:
                        type: integer
                        description: Its limit.
                      suggestedMib:
                        type: integer
                        description: The request to give it.
                      ranOut:
                        type: boolean
                        description: Present if a container was killed for memory, so that it needed more
                          than the peak.
                    type: object
                    description: The pods' memory.
                  cpu:
                    properties:
                      peakMillicores:
                        type: integer
                        description: The most that one worker container has used in a second, once it
                          had started.
                      sustainedMillicores:
                        type: integer
                        description: The same, over 10 seconds.
                      requestMillicores:
                        type: integer
                        description: The request of the newest pod's worker container.
                      limitMillicores:
                        type: integer
                        description: Its limit.
                      suggestedMillicores:
                        type: integer
                        description: The request to give it.
                    type: object
                    description: The pods' CPU.
                  suggestion:
                    description: How the suggested requests were worked out, or why there are none.
                    type: string
                  olderWorker:
                    type: boolean
                    description: Present if a pod's worker was too old to report durations, peaks and
                      its own start.
                  record:
                    type: string
                    description: The counts behind these figures, encoded for the next leader.
                required:
                - revision
                - since
                - asOf
                - stepsSince
                - workingSeconds
                - steps
                - memory
                - cpu
                - suggestion
                type: object
                description: Where the pool's time goes, and what its pods use. `kubectl durable top`
                  shows it.
              startupSeconds:
                type: number
                description: How long a new pod has lately taken to start work.
              queues:
                items:
                  properties:
                    name:
                      description: The step or workflow.
                      type: string
                    key:
                      description: The Redis key in which its jobs wait, or their queue in a jobs table.
                      type: string
                    waiting:
                      type: integer
                      description: Jobs that could start now.
                    active:
                      type: integer
                      description: Jobs that some worker holds.
                    delayed:
                      type: integer
                      description: Jobs that are not yet due.
                    paused:
                      type: boolean
                      description: Present while the queue is paused.
                    batchSize:
                      type: integer
                      description: The most of its steps that share a slot, if they run in batches.
                  required:
                  - name
                  - key
                  type: object
                type: array
                description: Each queue that the pool serves.
              imageSteps:
                items:
                  type: string
                type: array
                description: The steps and workflows that the image had when a pod last ran, served or
                  not. Past 8 KiB of names, the rest are left out.
              limits:
                items:
                  properties:
                    name:
                      description: The limit's name.
                      type: string
                    steps:
                      description: This pool's steps that have it.
                      items:
                        type: string
                      type: array
                    concurrency:
                      type: integer
                      description: The concurrency that this pool keeps to.
                    rate:
                      type: string
                      description: The rate that this pool keeps to.
                    running:
                      type: integer
                      description: Its steps that are running, in all pools.
                    used:
                      type: integer
                      description: The starts and charges in the rate's window, in all pools. It can exceed
                        the rate after a charge, and later starts then wait.
                    paused:
                      type: boolean
                      description: Present while a RetryAfter has paused it.
                  required:
                  - name
                  - steps
                  type: object
                type: array
                description: The limits that the pool's steps have, and their use.
              pods:
                items:
                  properties:
                    name:
                      description: The pod.
                      type: string
                    node:
                      type: string
                      description: The node that it has been given.
                    state:
                      description: starting, working, stuck, lost or draining.
                      type: string
                    inFlight:
                      type: integer
                      description: Steps that it is running.
                    limit:
                      type: integer
                      description: 'Its concurrency: how many slots it has for each step name.'
                    memoryMib:
                      type: integer
                      description: The memory that it is using.
                  required:
                  - name
                  - state
                  type: object
                type: array
                description: The first 100 pods.
              credentials:
                properties:
                  generation:
                    default: 0
                    description: How many times the pool's password has been rotated.
                    type: integer
                  requested:
                    type: string
                    description: The value of the durablepools.dev/rotate annotation that was last acted
                      on.
                type: object
                description: The state of password rotation.
              revision:
                type: string
                description: A digest of the part of the spec that makes the pods.
              servedReleases:
                items:
                  properties:
                    revision:
                      description: A digest of the part of the spec that made its pods.
                      type: string
                    steps:
                      items:
                        properties:
                          step:
                            description: The step's name.
                            type: string
                          calls:
                            default: 0
                            description: How many of its latest calls are counted, up to 200.
                            type: integer
                          failures:
                            default: 0
                            description: About how many of those failed.
                            type: number
                          inputFields:
                            items:
                              type: string
                            type: array
                            description: The paths that it reads in its input. Absent if its worker does
                              not say.
                        required:
                        - step
                        type: object
                      type: array
                      description: What a later release is compared with.
                  required:
                  - revision
                  type: object
                type: array
                description: The spec's release, the stable one and the one before, if a pod of each has
                  worked.
              rollout:
                properties:
                  phase:
                    description: Proving, Judging, Promoting, Complete or RolledBack.
                    enum:
                    - Proving
                    - Judging
                    - Promoting
                    - Complete
                    - RolledBack
                    type: string
                  revision:
                    description: A digest of the part of the spec that makes the pods.
                    type: string
                  previousRevision:
                    type: string
                    description: That of the release before, if the pool can go back to it.
                  reason:
                    description: Why it is in this phase, as one word from the list of reasons.
                    type: string
                  message:
                    description: The same in a sentence, with the evidence once there is a verdict.
                    type: string
                  judgedSeconds:
                    type: number
                    description: How long the new release has been judged, not counting suspensions and
                      outages.
                  evidence:
                    items:
                      properties:
                        step:
                          description: The step's name.
                          type: string
                        candidate:
                          properties:
                            steps:
                              default: 0
                              description: Steps that have ended, not counting cancelled ones.
                              type: integer
                            failures:
                              default: 0
                              description: Those of them that failed.
                              type: integer
                            seconds:
                              default: 0
                              description: The time that they took in all.
                              type: number
                          type: object
                          default:
                            steps: 0
                            failures: 0
                            seconds: 0.0
                          description: What the new release has done.
                        stable:
                          properties:
                            steps:
                              default: 0
                              description: Steps that have ended, not counting cancelled ones.
                              type: integer
                            failures:
                              default: 0
                              description: Those of them that failed.
                              type: integer
                            seconds:
                              default: 0
                              description: The time that they took in all.
                              type: number
                          type: object
                          default:
                            steps: 0
                            failures: 0
                            seconds: 0.0
                          description: What the stable release has done in the same time, not counting
                            second attempts.
                        failedOnBoth:
                          default: 0
                          description: Steps that failed on the new release, and again on the stable one.
                          type: integer
                        commonestError:
                          type: string
                          description: The type of the new release's commonest error.
                        expectedFailures:
                          default: 0
                          description: How many failures the new release would have had, if it were as
                            good as the stable one.
                          type: number
                        slowness:
                          default: 0
                          description: The log-odds that the new release is slower than maxSlowdown allows.
                          type: number
                        longestStableSeconds:
                          default: 0
                          description: The longest that a step has been seen to run on the stable release.
                          type: number
                      required:
                      - step
                      type: object
                    type: array
                    description: For each step that has run since judging began.
                  droppedFields:
                    items:
                      properties:
                        step:
                          description: The step's name.
                          type: string
                        fields:
                          description: Paths in its input. A * stands for any item of a list or a dict.
                          items:
                            type: string
                          type: array
                      required:
                      - step
                      - fields
                      type: object
                    type: array
                    description: The fields that the release before reads and the new one does not, while
                      inputs are checked for them.
                  probation:
                    properties:
                      steps:
                        description: The steps that are still watched.
                        items:
                          properties:
                            step:
                              description: The step's name.
                              type: string
                            toleratedRate:
                              description: A high estimate of the fraction of its calls that failed on
                                the release before.
                              type: number
                            calls:
                              default: 0
                              description: Its calls that have ended, not counting the engine's retries.
                              type: integer
                            failures:
                              default: 0
                              description: Those of them that failed.
                              type: integer
                            successesInARow:
                              default: 0
                              description: Its calls since the last failure.
                              type: integer
                            latestError:
                              type: string
                              description: The type of that failure.
                          required:
                          - step
                          - toleratedRate
                          type: object
                        type: array
                      endsAt:
                        type: string
                        description: When it ends. Absent until a step has succeeded.
                      calls:
                        default: 0
                        description: The calls of all steps that have ended since it began.
                        type: integer
                      failures:
                        default: 0
                        description: Those of them that failed.
                        type: integer
                    required:
                    - steps
                    type: object
                    description: Present while the promoted release is on probation. After a rollback,
                      it follows the release before, to tell whether that fails too.
                  interrupted:
                    properties:
                      revision:
                        description: That of the release that was on probation.
                        type: string
                      previousRevision:
                        type: string
                        description: That of the release before it.
                      setAside:
                        default: false
                        description: Whether it had not shown that it works, so that the release before
                          is the stable one.
                        type: boolean
                      probation:
                        properties:
                          steps:
                            description: The steps that are still watched.
                            items:
                              properties:
                                step:
                                  description: The step's name.
                                  type: string
                                toleratedRate:
                                  description: A high estimate of the fraction of its calls that failed
                                    on the release before.
                                  type: number
                                calls:
                                  default: 0
                                  description: Its calls that have ended, not counting the engine's retries.
                                  type: integer
                                failures:
                                  default: 0
                                  description: Those of them that failed.
                                  type: integer
                                successesInARow:
                                  default: 0
                                  description: Its calls since the last failure.
                                  type: integer
                                latestError:
                                  type: string
                                  description: The type of that failure.
                              required:
                              - step
                              - toleratedRate
                              type: object
                            type: array
                          endsAt:
                            type: string
                            description: When it ends. Absent until a step has succeeded.
                          calls:
                            default: 0
                            description: The calls of all steps that have ended since it began.
                            type: integer
                          failures:
                            default: 0
                            description: Those of them that failed.
                            type: integer
                        required:
                        - steps
                        type: object
                        description: As it was at the edit.
                      droppedFields:
                        items:
                          properties:
                            step:
                              description: The step's name.
                              type: string
                            fields:
                              description: Paths in its input. A * stands for any item of a list or a
                                dict.
                              items:
                                type: string
                              type: array
                          required:
                          - step
                          - fields
                          type: object
                        type: array
                        description: The fields that its inputs were checked for.
                    required:
                    - revision
                    - probation
                    type: object
                    description: Present if the spec was edited during a probation, until the next promotion.
                  hasLogs:
                    type: boolean
                    description: Present if pods were running at the rollback. `kubectl durable rollout
                      logs` prints their last lines.
                  lacksRoom:
                    type: boolean
                    description: Present if the new release has found no node or quota. Stable pods then
                      make room for it.
                  requested:
                    type: string
                    description: The value of the durablepools.dev/rollout annotation that was last acted
                      on.
                required:
                - phase
                - revision
                - reason
                - message
                type: object
                description: The latest guarded rollout.
              workflowsReadFrom:
                type: string
                description: The digest of the pod template whose workflow versions the engine sees at
                  zero pods.
              lastFailureHour:
                type: string
                description: The start of the hour in which a worker last made a record of a failure.
              usualFailures:
                items:
                  properties:
                    step:
                      description: The step's name.
                      type: string
                    rate:
                      description: The fraction of its calls that usually fails, from 0 to 1.
                      type: number
                  required:
                  - step
                  - rate
                  type: object
                type: array
                description: Each step's usual failure rate, which the condition StepsFailing compares
                  with.
            type: object
            default:
              observedGeneration: -1
            description: Written by the operator.
{{- end }}
