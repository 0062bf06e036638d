# Its log is the result. The server's anti-affinity keeps it on another node.
apiVersion: batch/v1
kind: Job
metadata:
  name: xdpbench-suite
spec:
  # It fails at once while the server is not up yet.
  backoffLimit: 4
  activeDeadlineSeconds: 1800
  template:
    metadata:
      labels: {app: xdpbench-suite}
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      containers:
        - name: suite
          image: xdpbench
          args: [suite, --peer, xdpbench-serve, --label, $(NODE), --quiet, --json]
          env:
            - name: NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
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
