# `kubectl apply --kustomize infra/kubernetes` installs the schedule, with rayjob.yaml as it is now.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, schedule.yaml]
configMapGenerator:
  - name: rayjob
    namespace: lipsync
    files: [rayjob.yaml]
    options: {disableNameSuffixHash: true}
