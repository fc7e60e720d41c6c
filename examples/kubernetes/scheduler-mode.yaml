# Berth as the scheduler of the pods whose schedulerName is berth. Apply this or scheduler.yaml, and
# never both.
apiVersion: v1
kind: Namespace
metadata:
  name: berth-system
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
# Some clusters, such as GKE's, admit a critical pod outside kube-system only under a quota for it.
apiVersion: v1
kind: ResourceQuota
metadata: {name: berth-critical-pods, namespace: berth-system}
spec:
  hard: {pods: "10"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical]}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: berth, namespace: berth-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth}
rules:
  - apiGroups: [""]
    resources: [nodes, pods, namespaces, services, persistentvolumes, persistentvolumeclaims]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, resourceclaims]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/binding, events]
    verbs: [create]
  # To say why a pod waits, and to have a volume made for its node.
  - apiGroups: [""]
    resources: [pods/status, persistentvolumeclaims]
    verbs: [patch]
  # To see whether a binding has landed, and to preempt.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth}
subjects: [{kind: ServiceAccount, name: berth, namespace: berth-system}]
---
# The Lease is named after `scheduler_name`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: berth-lease, namespace: kube-system}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [berth]
    verbs: [get, update, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: berth-lease, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-lease}
subjects: [{kind: ServiceAccount, name: berth, namespace: berth-system}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: berth, namespace: berth-system}
data:
  # Berth reloads this when it changes.
  berth.toml: |
    [policies.main]
    plugin = "balance"
    # Or a plugin from a registry, with no image to rebuild. A new pod has an empty store, so name
    # it by the digest that `berth plugin push` printed, and every pod runs the same code.
    # plugin = "oci://registry.example.com/acme/mine@sha256:DIGEST"

    [kubernetes]
    mode = "scheduler"
    # Both IPv4 and IPv6, since the kubelet probes whichever the pod has first.
    status_listen = "[::]:8687"

    [host]
    plugin_dir = "/var/lib/berth"
    # The public key of each author whose plugins may run.
    # trusted_keys = ["RW..."]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: berth, namespace: berth-system}
spec:
  # One leads, and the other stands by.
  replicas: 2
  selector: {matchLabels: {app: berth}}
  template:
    metadata: {labels: {app: berth}}
    spec:
      serviceAccountName: berth
      priorityClassName: system-cluster-critical
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: berth}}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: berth
          image: berth:0.2.0
          args: [serve, /etc/berth/berth.toml, --log-format, json]
          env: [{name: DOCKER_CONFIG, value: /etc/berth-registry}]
          ports: [{name: status, containerPort: 8687}]
          # Berth fetches its plugins before it listens.
          startupProbe: {httpGet: {path: /healthz, port: status}, periodSeconds: 2, failureThreshold: 300}
          readinessProbe: {httpGet: {path: /readyz, port: status}}
          # Patient enough for Berth to replace a hung worker by itself.
          livenessProbe: {httpGet: {path: /healthz, port: status}, timeoutSeconds: 15, periodSeconds: 20}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/berth, readOnly: true}
            - {name: state, mountPath: /var/lib/berth}
            - {name: registry, mountPath: /etc/berth-registry, readOnly: true}
      volumes:
        - {name: config, configMap: {name: berth}}
        # What is fetched outlasts a restart of the container. A persistent volume would also let a
        # new pod start while the registry is down.
        - {name: state, emptyDir: {}}
        # For a registry that needs a password: kubectl create secret docker-registry berth-registry
        - name: registry
          secret:
            secretName: berth-registry
            optional: true
            items: [{key: .dockerconfigjson, path: config.json}]
