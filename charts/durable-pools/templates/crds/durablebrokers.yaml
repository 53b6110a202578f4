{{- if .Values.crds.install }}
# Generated from operator/durable_operator/api by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: durablebrokers.durablepools.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: durablepools.dev
  scope: Cluster
  names:
    kind: DurableBroker
    plural: durablebrokers
    singular: durablebroker
    shortNames:
    - dbr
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
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Transport
      type: string
      jsonPath: .spec.transport
    - name: Version
      type: string
      jsonPath: .status.version
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Safety
      type: string
      jsonPath: .status.conditions[?(@.type=="Safe")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: A server that holds engines' queues, and who may run workers for which namespaces.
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
              transport:
                default: bullmq
                description: The engine's transport.
                enum:
                - bullmq
                - adonis-queue
                type: string
              prefix:
                default: durable
                description: The engine's prefix.
                maxLength: 100
                type: string
                x-kubernetes-validations:
                - message: 'may not be empty, or contain white space or any of * ? [ ] \ @ , :'
                  rule: self.matches(r'^[^\p{Z}\p{C}*?\[\]\\@,:]+$')
              redis:
                properties:
                  url:
                    maxLength: 300
                    type: string
                    x-kubernetes-validations:
                    - message: must be redis://host[:port][/db] or rediss://; a login goes in credentialsSecretRef
                      rule: self.matches(r'^rediss?://([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?(/[0-9]{0,5})?$')
                    description: The server, as redis://host:port/db, or rediss:// for TLS. Pods use the
                      same address.
                  sentinel:
                    properties:
                      addresses:
                        description: The Sentinels, as host:port.
                        items:
                          maxLength: 300
                          type: string
                          x-kubernetes-validations:
                          - message: must be host:port
                            rule: self.matches(r'^([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?$')
                        maxItems: 16
                        minItems: 1
                        type: array
                      masterName:
                        description: The name under which they monitor the primary.
                        maxLength: 200
                        minLength: 1
                        type: string
                      tls:
                        default: false
                        description: Use TLS to the Sentinels and to the servers. caSecretRef and clientCertificateSecretRef
                          also turn it on.
                        type: boolean
                    required:
                    - addresses
                    - masterName
                    type: object
                    description: Find the server through Sentinels.
                  credentialsSecretRef:
                    properties:
                      name:
                        description: A Secret in the operator's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                    description: The operator's own login, in the keys username and password. It never
                      reaches a pod.
                  caSecretRef:
                    properties:
                      name:
                        description: A Secret in the operator's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                    description: One CA certificate or several, in the key ca.crt. Pods are given them
                      too.
                  clientCertificateSecretRef:
                    properties:
                      name:
                        description: A Secret in the operator's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                    description: For a server that demands a client certificate, in the keys tls.crt and
                      tls.key. Pods and engines are given both, so the certificate must not log in as
                      a user by itself.
                type: object
                x-kubernetes-validations:
                - fieldPath: .url
                  message: set either url or sentinel
                  rule: has(self.url) != has(self.sentinel)
                - fieldPath: .caSecretRef
                  message: needs a url that starts with rediss://
                  rule: '!has(self.caSecretRef) || !has(self.url) || self.url.startsWith(''rediss://'')'
                - fieldPath: .clientCertificateSecretRef
                  message: needs a url that starts with rediss://
                  rule: '!has(self.clientCertificateSecretRef) || !has(self.url) || self.url.startsWith(''rediss://'')'
                description: The server. Redis 7.0 or later, or Valkey. A Redis Cluster needs a hash tag
                  in prefix.
              postgres:
                properties:
                  url:
                    description: The app's database, as postgresql://host:port/database. Pods use the
                      same address. With ?sslmode=require the server's certificate is checked, and with
                      no-verify it is not.
                    maxLength: 500
                    type: string
                    x-kubernetes-validations:
                    - message: must be postgresql://host[:port]/database, with no option but sslmode;
                        a login goes in credentialsSecretRef
                      rule: self.matches(r'^postgres(ql)?://([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?(,([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?)*/[A-Za-z0-9_.$%-]+([?]sslmode=(disable|prefer|require|verify-ca|verify-full|no-verify))?$')
                    - message: 'MySQL and SQLite are not supported: the database must be PostgreSQL'
                      rule: '!self.matches(r''^(?i)[a-z0-9+-]*(mysql|mariadb|sqlite|libsql)'')'
                  credentialsSecretRef:
                    properties:
                      name:
                        description: A Secret in the operator's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                    description: The operator's own login, in the keys username and password. It never
                      reaches a pod.
                  caSecretRef:
                    properties:
                      name:
                        description: A Secret in the operator's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                    description: One CA certificate or several, in the key ca.crt. The server's certificate
                      is then checked, by pods too.
                  jobsTable:
                    default: queue_jobs
                    description: The table that the app's queue migration made, as table or schema.table.
                    maxLength: 127
                    type: string
                    x-kubernetes-validations:
                    - message: must be table or schema.table
                      rule: self.matches(r'^[^.\p{C}]+([.][^.\p{C}]+)?$')
                  controlPlane:
                    properties:
                      url:
                        maxLength: 300
                        type: string
                        x-kubernetes-validations:
                        - message: must be redis://host[:port][/db] or rediss://; a login goes in credentialsSecretRef
                          rule: self.matches(r'^rediss?://([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?(/[0-9]{0,5})?$')
                        description: The server, as redis://host:port, or rediss:// for TLS.
                      sentinel:
                        properties:
                          addresses:
                            description: The Sentinels, as host:port.
                            items:
                              maxLength: 300
                              type: string
                              x-kubernetes-validations:
                              - message: must be host:port
                                rule: self.matches(r'^([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?$')
                            maxItems: 16
                            minItems: 1
                            type: array
                          masterName:
                            description: The name under which they monitor the primary.
                            maxLength: 200
                            minLength: 1
                            type: string
                          tls:
                            default: false
                            description: Use TLS to the Sentinels and to the servers. caSecretRef and
                              clientCertificateSecretRef also turn it on.
                            type: boolean
                        required:
                        - addresses
                        - masterName
                        type: object
                        description: Find the server through Sentinels.
                      credentialsSecretRef:
                        properties:
                          name:
                            description: A Secret in the operator's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                        required:
                        - name
                        type: object
                        description: The operator's own login, in the keys username and password. It never
                          reaches a pod.
                      caSecretRef:
                        properties:
                          name:
                            description: A Secret in the operator's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                        required:
                        - name
                        type: object
                        description: One CA certificate or several, in the key ca.crt.
                      clientCertificateSecretRef:
                        properties:
                          name:
                            description: A Secret in the operator's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                        required:
                        - name
                        type: object
                        description: For a server that demands a client certificate, in the keys tls.crt
                          and tls.key.
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .url
                      message: set either url or sentinel
                      rule: has(self.url) != has(self.sentinel)
                    - fieldPath: .caSecretRef
                      message: needs a url that starts with rediss://
                      rule: '!has(self.caSecretRef) || !has(self.url) || self.url.startsWith(''rediss://'')'
                    - fieldPath: .clientCertificateSecretRef
                      message: needs a url that starts with rediss://
                      rule: '!has(self.clientCertificateSecretRef) || !has(self.url) || self.url.startsWith(''rediss://'')'
                    description: The Redis on which the engine publishes cancellations, if it has one.
                      The operator listens there, so that a run that is cancelled while its pool has no
                      pod starts no step.
                required:
                - url
                - credentialsSecretRef
                type: object
                description: In the place of redis, for an AdonisJS app whose queues are in PostgreSQL
                  14 or later.
              isolation:
                default: ACL
                description: ACL has the operator make a user for each pool. With External, users are
                  made elsewhere.
                enum:
                - ACL
                - External
                type: string
              selfService:
                properties:
                  namespaceSelector:
                    properties:
                      matchLabels:
                        additionalProperties:
                          type: string
                        type: object
                        description: Labels that must all be present.
                      matchExpressions:
                        items:
                          properties:
                            key:
                              description: The label's key.
                              type: string
                            operator:
                              description: How it is tested.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                              description: For In and NotIn.
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                        description: Tests that must all pass.
                    type: object
                    description: The Kubernetes namespaces that get an engine namespace. An empty selector
                      selects all.
                required:
                - namespaceSelector
                type: object
                description: Grants each selected Kubernetes namespace the engine namespace of the same
                  name, with an engine Secret named durable-engine. It skips default, and any name listed
                  under namespaces.
              namespaces:
                items:
                  properties:
                    name:
                      description: The engine's namespace.
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: must be lower-case letters and digits, with single hyphens between
                        rule: self.matches(r'^[a-z0-9]+(-[a-z0-9]+)*$')
                      - message: 'may not have the word tasks or tenant-events: its keys would be another
                          namespace''s'
                        rule: '!self.matches(r''(^|-)(tasks|tenant-events)(-|$)'')'
                    allowFrom:
                      items:
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                      maxItems: 1000
                      type: array
                      description: The Kubernetes namespaces whose pools may use it.
                    engineSecret:
                      properties:
                        namespace:
                          description: The Kubernetes namespace in which the engine runs.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        name:
                          description: The Secret to make.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        revision:
                          default: 0
                          description: Raise this to change the login, and then restart the engine. The
                            old login works until the new one is in use, and the old one has no connection
                            left.
                          minimum: 0
                          type: integer
                        revokeOld:
                          type: boolean
                          description: True ends the logins of earlier revisions at once, and closes their
                            connections.
                      required:
                      - namespace
                      - name
                      type: object
                      description: Have the operator make a Redis user for the engine, and a Secret with
                        its login.
                    database:
                      maximum: 99999
                      minimum: 0
                      type: integer
                      description: Its Redis database. Unset, a new namespace with an engineSecret gets
                        a spare one, which hides its key names from other engines' scans, and any other
                        is in the url's. No job is moved.
                    maxMemory:
                      maxLength: 16
                      type: string
                      x-kubernetes-validations:
                      - message: must be a size in Ki, Mi, Gi, k, M or G, such as 256Mi or 1.5Gi
                        rule: self.matches(r'^([0-9]{1,7}([.][0-9]{1,3})?)(k|M|G|Ki|Mi|Gi)$')
                      description: A fixed quota of Redis's memory, such as 256Mi, above which its engine
                        can add no task. Unset, it may use what the other namespaces leave free, until
                        Redis nears its maxmemory.
                    workerCredentialsSecretRef:
                      properties:
                        name:
                          description: A Secret in the operator's namespace.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                      required:
                      - name
                      type: object
                      description: 'With isolation: External, the login that its pools are given.'
                    keyPrefix:
                      maxLength: 100
                      type: string
                      x-kubernetes-validations:
                      - message: may not contain white space or any of * ? [ ] \ @ ,
                        rule: self.matches(r'^[^\p{Z}\p{C}*?\[\]\\@,]*$')
                      description: With adonis-queue, the keyPrefix of the engine's Redis connection.
                    controlPrefix:
                      maxLength: 100
                      type: string
                      x-kubernetes-validations:
                      - message: 'may not be empty, or contain white space or any of * ? [ ] \ @ , :'
                        rule: self.matches(r'^[^\p{Z}\p{C}*?\[\]\\@,:]+$')
                      description: 'With adonis-queue, the prefix of the engine''s control plane. Unset,
                        it is the broker''s prefix followed by the namespace. No two namespaces may share
                        one: it carries every run''s events.'
                    partitions:
                      items:
                        maxLength: 100
                        pattern: ^[^\p{Z}\p{C}*?\[\]\\@,:]+$
                        type: string
                      maxItems: 1000
                      type: array
                      description: Partitions that no pool serves. AdonisJS 1.0 has a channel and a queue
                        for each partition, and the engine's login gets those of the pools' partitions
                        without this.
                    sharedControlChannel:
                      type: boolean
                      description: Also gives its engine and its pools the control channel of the bare
                        prefix, where AdonisJS 0.25 publishes by default even with a namespace. All who
                        have it hear each other's runs.
                  required:
                  - name
                  type: object
                maxItems: 1000
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                description: The engine namespaces, and who may use each.
            type: object
            x-kubernetes-validations:
            - fieldPath: .redis
              message: set either redis or postgres
              rule: has(self.redis) != has(self.postgres)
            - fieldPath: .transport
              message: must be adonis-queue with postgres; the engines' db transports are not supported
              rule: '!has(self.postgres) || self.transport == ''adonis-queue'''
            - fieldPath: .isolation
              message: must be External with postgres, because the operator makes no roles there
              rule: '!has(self.postgres) || self.isolation == ''External'''
            - fieldPath: .namespaces
              message: keyPrefix and database are for redis, not postgres
              rule: '!has(self.postgres) || !has(self.namespaces) || self.namespaces.all(n, !has(n.keyPrefix)
                && !has(n.database))'
            - fieldPath: .selfService
              message: 'needs isolation: ACL, because the operator must make the users'
              rule: self.isolation == 'ACL' || !has(self.selfService)
            - fieldPath: .namespaces
              message: 'with isolation: External, each needs a workerCredentialsSecretRef and no engineSecret'
              rule: self.isolation == 'ACL' || !has(self.namespaces) || self.namespaces.all(n, has(n.workerCredentialsSecretRef)
                && !has(n.engineSecret))
            - fieldPath: .namespaces
              message: 'workerCredentialsSecretRef needs isolation: External'
              rule: self.isolation == 'External' || !has(self.namespaces) || self.namespaces.all(n, !has(n.workerCredentialsSecretRef))
            - fieldPath: .namespaces
              message: 'keyPrefix and controlPrefix need transport: adonis-queue'
              rule: self.transport == 'adonis-queue' || !has(self.namespaces) || self.namespaces.all(n,
                !has(n.keyPrefix) && !has(n.controlPrefix))
            - fieldPath: .namespaces
              message: 'maxMemory needs an engineSecret: the operator can hold only a login that it makes'
              rule: '!has(self.namespaces) || self.namespaces.all(n, !has(n.maxMemory) || has(n.engineSecret))'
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
                description: Ready, Safe and, while any namespace is over its quota, OverQuota.
              reachable:
                type: boolean
                description: Whether the operator can talk to the server.
              version:
                type: string
                description: The server's name and version.
              sentinelsNeedLogin:
                type: boolean
                description: Present if the Sentinels demand a login. The users that the operator makes
                  work there too.
              grantedNamespaces:
                items:
                  type: string
                type: array
                description: The engine namespaces that may be used.
              namespaces:
                items:
                  properties:
                    name:
                      description: The engine's namespace.
                      type: string
                    database:
                      description: The Redis database that has its keys.
                      type: integer
                    assigned:
                      type: boolean
                      description: Present if the operator chose that database.
                    ownerUid:
                      type: string
                      description: With selfService, the uid of the Kubernetes namespace that it belongs
                        to.
                    usedBytes:
                      type: integer
                      description: An estimate of the memory that its keys use.
                    maxBytes:
                      type: integer
                      description: Its maxMemory, if it has one.
                    overQuota:
                      type: boolean
                      description: Present while it is over its quota. Its engine is then held, if its
                        login is from here.
                  required:
                  - name
                  - database
                  type: object
                type: array
                description: 'On Redis: where each of those is, and how much memory it uses.'
              usedBytes:
                type: integer
                description: The memory that Redis uses in all.
              maxBytes:
                type: integer
                description: Redis's maxmemory, if it has one.
              unservedQueues:
                items:
                  properties:
                    namespace:
                      description: The engine's namespace.
                      type: string
                    name:
                      description: The step or the workflow, with any partition.
                      type: string
                    database:
                      description: The Redis database that the queue is in.
                      type: integer
                    waiting:
                      description: The jobs that wait there.
                      type: integer
                    nearest:
                      type: string
                      description: The most similar name that a pool of that namespace serves.
                  required:
                  - namespace
                  - name
                  - database
                  - waiting
                  type: object
                type: array
                description: 'On Redis: up to 20 queues whose jobs no pool serves, and nothing else is
                  taking.'
              engineLogins:
                items:
                  properties:
                    namespace:
                      description: The engine's namespace.
                      type: string
                    user:
                      description: The Redis user.
                      type: string
                    revision:
                      description: The engineSecret.revision that it was made for.
                      type: integer
                  required:
                  - namespace
                  - user
                  - revision
                  type: object
                type: array
                description: The logins that engines may use. The last of each namespace is the one in
                  its Secret.
              operatorNamespace:
                type: string
                description: Where the operator runs. `kubectl durable` looks for it there, and nowhere
                  else.
              warnings:
                items:
                  properties:
                    reason:
                      description: What is wrong, as one word from the list of reasons.
                      type: string
                    message:
                      description: The risk and the fix.
                      type: string
                  required:
                  - reason
                  - message
                  type: object
                type: array
                description: Settings that could lose work or give others access, and any refused namespaces.
            type: object
            default:
              observedGeneration: -1
            description: Written by the operator.
{{- end }}
