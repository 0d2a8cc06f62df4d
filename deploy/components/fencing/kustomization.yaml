# What --fence-dead-nodes and --stop-silent-nodes-after need beyond the base.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
