# Headless, so that its name is the pod's own address, with no proxy or NAT on the way.
apiVersion: v1
kind: Service
metadata:
  name: xdpbench-serve
spec:
  clusterIP: None
  selector: {app: xdpbench-serve}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: xdpbench-serve
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: xdpbench-serve}
  template:
    metadata:
      labels: {app: xdpbench-serve}
    spec:
      automountServiceAccountToken: false
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: xdpbench-suite}
      containers:
        - name: serve
          image: xdpbench
          args: [serve, --require-guard]
          env:
            - name: XDPBENCH_SECRET
              valueFrom:
                secretKeyRef: {name: xdpbench, key: secret}
          # No CPU limit: a quota would set the rate.
          resources:
            requests: {cpu: "1", memory: 256Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              add: [NET_RAW, NET_ADMIN, BPF, PERFMON, IPC_LOCK]
