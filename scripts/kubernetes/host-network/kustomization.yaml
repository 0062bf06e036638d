# The suite between two nodes' own NICs. Attaching an XDP program resets the link on some drivers.
resources: [../pod-to-pod]
patches:
  - target: {kind: Deployment|Job}
    patch: |
      - {op: add, path: /spec/template/spec/hostNetwork, value: true}
      - {op: add, path: /spec/template/spec/dnsPolicy, value: ClusterFirstWithHostNet}
