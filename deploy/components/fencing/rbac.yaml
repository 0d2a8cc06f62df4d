apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ccmkit-fencing
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ccmkit-fencing
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ccmkit-fencing}
subjects:
  - {kind: ServiceAccount, name: ccmkit, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ccmkit-fencing
  namespace: kube-node-lease
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ccmkit-fencing
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ccmkit-fencing}
subjects:
  - {kind: ServiceAccount, name: ccmkit, namespace: kube-system}
---
# --stop-silent-nodes-after keeps its hourly budget in this Lease.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ccmkit-fencing
  namespace: kube-system
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, update], resourceNames: [ccmkit-stops]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ccmkit-fencing
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ccmkit-fencing}
subjects:
  - {kind: ServiceAccount, name: ccmkit, namespace: kube-system}
