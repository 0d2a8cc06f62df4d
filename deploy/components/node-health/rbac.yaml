apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ccmkit-node-health
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ccmkit-node-health
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ccmkit-node-health}
subjects:
  - {kind: ServiceAccount, name: ccmkit, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ccmkit-node-health
  namespace: kube-node-lease
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ccmkit-node-health
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ccmkit-node-health}
subjects:
  - {kind: ServiceAccount, name: ccmkit, namespace: kube-system}
