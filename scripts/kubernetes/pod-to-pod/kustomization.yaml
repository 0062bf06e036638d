# The suite between two pods, over the cluster's own network.
resources: [serve.yaml, suite.yaml]
images:
  - name: xdpbench
    newName: xdpbench # with your registry in front
    newTag: 0.1.0
