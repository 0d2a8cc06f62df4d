# What volume-attachment-controller and multi-attach-controller need beyond the base.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
