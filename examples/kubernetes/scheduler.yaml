# A second, unmodified kube-scheduler with Berth beside it. It takes the pods whose schedulerName is
# berth. Match its image to your cluster's version.
apiVersion: v1
kind: Namespace
metadata:
  name: berth
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
# Some clusters, such as GKE's, admit a critical pod outside kube-system only under a quota for it.
apiVersion: v1
kind: ResourceQuota
metadata: {name: berth-critical-pods, namespace: berth}
spec:
  hard: {pods: "10"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical]}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: berth-scheduler, namespace: berth}
---
# The two roles that any kube-scheduler needs. Berth itself only lists and watches.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects: [{kind: ServiceAccount, name: berth-scheduler, namespace: berth}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-volume-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:volume-scheduler"}
subjects: [{kind: ServiceAccount, name: berth-scheduler, namespace: berth}]
---
# So that a recording has the sizes of gangs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-pod-groups}
rules:
  - apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-pod-groups}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-pod-groups}
subjects: [{kind: ServiceAccount, name: berth-scheduler, namespace: berth}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: berth-scheduler, namespace: berth}
data:
  # Berth reloads this when it changes.
  berth.toml: |
    [policies.main]
    plugin = "balance"
    # Or a plugin from a registry, with no image to rebuild. A new pod has an empty store, so name
    # it by the digest that `berth plugin push` printed, and every pod runs the same code.
    # plugin = "oci://registry.example.com/acme/mine@sha256:DIGEST"

    [kubernetes]
    # Both IPv4 and IPv6, since the kubelet probes whichever the pod has first.
    status_listen = "[::]:8687"

    [host]
    plugin_dir = "/var/lib/berth"
    # The public key of each author whose plugins may run.
    # trusted_keys = ["RW..."]
  scheduler.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection: {leaderElect: false}
    # The policy sees every node that fits, as it does in a replay.
    percentageOfNodesToScore: 100
    profiles:
      - schedulerName: berth
    extenders:
      - urlPrefix: http://127.0.0.1:8686
        filterVerb: filter
        preemptVerb: preempt
        nodeCacheCapable: true
        # Longer than Berth's call_timeout.
        httpTimeout: 30s
        # With true, pods are placed while Berth is down, but its refusals are ignored too.
        ignorable: false
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: berth-scheduler, namespace: berth}
spec:
  # Never two at once, since each keeps its own bookings.
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: {app: berth-scheduler}}
  template:
    metadata: {labels: {app: berth-scheduler}}
    spec:
      serviceAccountName: berth-scheduler
      priorityClassName: system-cluster-critical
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
        - name: kube-scheduler
          image: registry.k8s.io/kube-scheduler:v1.34.3
          command: [kube-scheduler, --config=/etc/berth/scheduler.yaml, --secure-port=0]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/berth, readOnly: true}
      volumes:
        - {name: config, configMap: {name: berth-scheduler}}
        # What is fetched outlasts a restart of the container. A persistent volume would also let a
        # new pod start while the registry is down.
        - {name: state, emptyDir: {}}
        # For a registry that needs a password: kubectl create secret docker-registry berth-registry
        - name: registry
          secret:
            secretName: berth-registry
            optional: true
            items: [{key: .dockerconfigjson, path: config.json}]
