# Lets --fence-dead-nodes finish a fenced Node's evicted Pods, which saves up to 20 s.
# RBAC cannot narrow this to those Pods: the manager may then delete any Pod.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
