apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ccmkit-finish-pods
rules:
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ccmkit-finish-pods
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ccmkit-finish-pods}
subjects:
  - {kind: ServiceAccount, name: ccmkit, namespace: kube-system}
