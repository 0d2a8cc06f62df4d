# Change both subjects if Prometheus runs under another service account.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ccmkit-scraper
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ccmkit-scraper
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ccmkit-scraper}
subjects:
  - {kind: ServiceAccount, name: prometheus, namespace: monitoring}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ccmkit-scraper
  namespace: kube-system
rules:
  # To find the replicas.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ccmkit-scraper
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ccmkit-scraper}
subjects:
  - {kind: ServiceAccount, name: prometheus, namespace: monitoring}
