apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ccmkit-volume-attachment
rules:
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch, patch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments/status], verbs: [patch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [list, watch, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ccmkit-volume-attachment
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ccmkit-volume-attachment}
subjects:
  - {kind: ServiceAccount, name: ccmkit, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ccmkit-multi-attach
rules:
  - {apiGroups: [""], resources: [pods, persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ccmkit-multi-attach
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ccmkit-multi-attach}
subjects:
  - {kind: ServiceAccount, name: ccmkit, namespace: kube-system}
