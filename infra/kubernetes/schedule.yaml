# Each night: delete the last RayJob, wait until its pods are gone, and create rayjob.yaml again.
# KubeRay's own RayCronJob is alpha, and lets runs overlap.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: dub-catalog-nightly
  namespace: lipsync
spec:
  schedule: "0 1 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  jobTemplate:
    spec:
      backoffLimit: 2  # of these two steps, not of the run
      activeDeadlineSeconds: 1800
      template:
        spec:
          serviceAccountName: schedule
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile: {type: RuntimeDefault}
          initContainers:
            - &kubectl
              name: delete
              image: registry.k8s.io/kubectl:v1.34.3
              command: [kubectl]
              args: [delete, --filename=/job/rayjob.yaml, --ignore-not-found, --cascade=foreground]
              volumeMounts:
                - {name: job, mountPath: /job}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              resources:
                limits: {cpu: 200m, memory: 256Mi}
          containers:
            - <<: *kubectl
              name: create
              args: [create, --filename=/job/rayjob.yaml]
          volumes:
            - name: job
              configMap: {name: rayjob}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: schedule
  namespace: lipsync
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: schedule
  namespace: lipsync
rules:
  - apiGroups: [ray.io]
    resources: [rayjobs]
    verbs: [create, delete, get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: schedule
  namespace: lipsync
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: schedule}
subjects:
  - {kind: ServiceAccount, name: schedule, namespace: lipsync}
