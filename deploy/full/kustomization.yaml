# The base, with the rights of every optional controller. Flags turn them on.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
components:
  - ../components/node-health
  - ../components/fencing
  - ../components/finish-pods
  - ../components/volumes
