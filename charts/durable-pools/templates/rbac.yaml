apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "durable-pools.metadata" (list . "durable-operator") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: durable-operator
  labels:
    {{- include "durable-pools.labels" . | nindent 4 }}
rules:
  - apiGroups: [durablepools.dev]
    resources: [durableworkerpools, durablebrokers]
    verbs: [list, watch]
  - apiGroups: [durablepools.dev]
    resources: [durableworkerpools/status, durablebrokers/status]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch, delete]
  # It watches only its own Secrets, but RBAC cannot limit a watch by label.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch]
  # To save the last lines of a release that it rolls back. It reads only its own pools' pods.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [namespaces, nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: durable-operator
  labels:
    {{- include "durable-pools.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: durable-operator}
subjects:
  - {kind: ServiceAccount, name: durable-operator, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "durable-pools.metadata" (list . "durable-operator") | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [durable-operator]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "durable-pools.metadata" (list . "durable-operator") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: durable-operator}
subjects:
  - {kind: ServiceAccount, name: durable-operator, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: durable-pools-view
  labels:
    {{- include "durable-pools.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [durablepools.dev]
    resources: [durableworkerpools]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: durable-pools-edit
  labels:
    {{- include "durable-pools.labels" . | nindent 4 }}
    {{- if .Values.rbac.aggregateToEdit }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    {{- end }}
rules:
  - apiGroups: [durablepools.dev]
    resources: [durableworkerpools]
    verbs: [get, list, watch, create, update, patch, delete]
{{- with .Values.rbac.leaseReaders }}
{{- $subjects := list }}
{{- range . }}
{{- $subjects = append $subjects (dict "apiGroup" "rbac.authorization.k8s.io" "kind" "Group" "name" .) }}
{{- end }}
---
# kubectl durable reads the operator's Lease to tell whether a status is stale.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "durable-pools.metadata" (list $ "durable-pools-lease-reader") | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [durable-operator]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "durable-pools.metadata" (list $ "durable-pools-lease-reader") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: durable-pools-lease-reader}
subjects: {{ toJson $subjects }}
---
# It finds the Lease's namespace in the operator's own binding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: durable-pools-lease-reader
  labels:
    {{- include "durable-pools.labels" $ | nindent 4 }}
rules:
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    resourceNames: [durable-operator]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: durable-pools-lease-reader
  labels:
    {{- include "durable-pools.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: durable-pools-lease-reader}
subjects: {{ toJson $subjects }}
{{- end }}
