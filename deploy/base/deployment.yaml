apiVersion: apps/v1
kind: Deployment
metadata:
  name: ccmkit
  namespace: kube-system
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: ccmkit}
  strategy:
    # Two replicas cannot share a Node's port, so a surge could wait for ever.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ccmkit}
    spec:
      serviceAccountName: ccmkit
      priorityClassName: system-cluster-critical
      # It must run before any Node is initialized or has routes.
      hostNetwork: true
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists, effect: NoSchedule}
      containers:
        - name: manager
          image: ccmkit
          # Append --cloud-provider, --cluster-name and --cluster-cidr.
          args:
            - --route-reconciliation-period=5m
          ports:
            - {name: https, containerPort: 10258}
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            initialDelaySeconds: 15
            timeoutSeconds: 15
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
