apiVersion: v2
name: durable-pools
description: Python workers for durable workflows, scaled from zero and isolated on a shared Redis
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
annotations:
  licenses: Apache-2.0
