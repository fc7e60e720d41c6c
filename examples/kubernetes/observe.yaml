# Berth watches and records, and can change nothing.
apiVersion: v1
kind: Namespace
metadata:
  name: berth-observer
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: berth-observer, namespace: berth-observer}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-observer}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  # Berth can do without these, and then does not move the pods that depend on them.
  - apiGroups: [""]
    resources: [namespaces, services, persistentvolumes, persistentvolumeclaims]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, resourceclaims]
    verbs: [list, watch]
  - apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-observer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-observer}
subjects: [{kind: ServiceAccount, name: berth-observer, namespace: berth-observer}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: berth-observer, namespace: berth-observer}
data:
  berth.toml: |
    [kubernetes]
    mode = "observe"
    # Both IPv4 and IPv6, since the kubelet probes whichever the pod has first.
    status_listen = "[::]:8687"

    [host]
    plugin_dir = "/var/lib/berth"
---
# A bare pod that is never restarted, since a recording never overwrites another.
apiVersion: v1
kind: Pod
metadata: {name: berth-observer, namespace: berth-observer}
spec:
  serviceAccountName: berth-observer
  restartPolicy: Never
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: berth
      image: berth:0.2.0
      args: [serve, /etc/berth/berth.toml, --record, /var/lib/berth/recording, --log-format, json]
      ports: [{name: status, containerPort: 8687}]
      readinessProbe: {httpGet: {path: /readyz, port: status}}
      resources:
        requests: {cpu: 100m, memory: 256Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: config, mountPath: /etc/berth, readOnly: true}
        - {name: state, mountPath: /var/lib/berth}
  volumes:
    - {name: config, configMap: {name: berth-observer}}
    - {name: state, emptyDir: {}}
